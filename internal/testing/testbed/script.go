package testbed

import (
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"
)

// script is a T for a program.
type script struct {
	failed atomic.Bool
	// failure is signalled by Fatalf, which may be called on any goroutine.
	failure chan struct{}

	mu       sync.Mutex
	cleanups []func()
}

// Main runs a program's body, and cleans up when it ends, fails or is interrupted. It does not return.
func Main(body func(T)) {
	s := &script{failure: make(chan struct{}, 1)}
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	// A closed output must not end the program before its cleanups, nor a closed connection at all.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	status := 0
	select {
	case <-inBackground(func() { body(s) }):
	case <-s.failure:
	case <-signals:
		status = 1
	}
	if s.Failed() {
		status = 1
	}
	for cleanup := s.nextCleanup(); cleanup != nil; cleanup = s.nextCleanup() {
		<-inBackground(cleanup)
	}
	os.Exit(status)
}

// inBackground gives work a goroutine that Fatalf can end.
func inBackground(work func()) <-chan struct{} {
	done := make(chan struct{})
	go func() {
		defer close(done)
		work()
	}()
	return done
}

func (s *script) nextCleanup() (cleanup func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if last := len(s.cleanups) - 1; last >= 0 {
		cleanup, s.cleanups = s.cleanups[last], s.cleanups[:last]
	}
	return cleanup
}

func (s *script) Cleanup(cleanup func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cleanups = append(s.cleanups, cleanup)
}

func (s *script) Helper()      {}
func (s *script) Failed() bool { return s.failed.Load() }

func (s *script) Logf(format string, args ...any) { fmt.Fprintf(os.Stderr, format+"\n", args...) }

func (s *script) Fatalf(format string, args ...any) {
	if !s.failed.Swap(true) {
		s.Logf(format, args...)
		s.failure <- struct{}{}
	}
	runtime.Goexit()
}

// Part runs some of a test or program, and then the cleanups that it has registered.
func Part(t T, body func(T)) {
	part := &part{T: t}
	t.Cleanup(part.cleanUp)
	body(part)
	part.cleanUp()
}

type part struct {
	T
	own script
}

func (p *part) Cleanup(cleanup func()) { p.own.Cleanup(cleanup) }

func (p *part) cleanUp() {
	for cleanup := p.own.nextCleanup(); cleanup != nil; cleanup = p.own.nextCleanup() {
		cleanup()
	}
}
