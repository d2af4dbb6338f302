package looptest

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/sirupsen/logrus"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/reconcile"
	"github.com/haproxynomad/haproxy-nomad/haproxy/native"
	"github.com/haproxynomad/haproxy-nomad/internal/testing/rig"
	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

// process is one run of a loop, from start to stop. It stands for the daemon's process.
type process struct {
	loop    *reconcile.Loop
	watches []*watch
	logFile string
	// stop ends the run as SIGTERM would. It may be called again.
	stop    func()
	stopped bool
}

// start runs a new loop on what the last one has stored.
func (s *stack) start() {
	s.Helper()
	t := s.T
	log, err := os.Create(filepath.Join(testbed.Dir(t), "loop.log"))
	testbed.Must(t, err)
	logger := logrus.New()
	logger.SetOutput(log)
	logger.SetFormatter(&logrus.TextFormatter{FullTimestamp: true, TimestampFormat: "15:04:05.000"})
	target, err := native.New(s.targetOptions)
	testbed.Must(t, err)
	options := s.loopOptions
	options.Target, options.Log = target, logger
	if s.wrap != nil {
		options.Target = s.wrap(target)
	}

	p := &process{loop: reconcile.New(options), logFile: log.Name()}
	ctx, cancel := context.WithCancel(context.Background())
	ended := make(chan error, 1)
	go func() { ended <- p.loop.Run(ctx) }()
	p.stop = sync.OnceFunc(func() {
		p.stopped = true
		for _, w := range p.watches {
			w.end()
		}
		cancel()
		// A test may have left HAProxy or the files in a state that the last writes fail on.
		if err := <-ended; err != nil {
			t.Logf("the loop ended with: %v", err)
		}
		testbed.Must(t, errors.Join(target.Close(), log.Close()))
	})
	t.Cleanup(func() {
		p.stop()
		if t.Failed() {
			lines := strings.Split(testbed.ReadFile(t, p.logFile), "\n")
			t.Logf("end of the loop's log:\n%s", strings.Join(lines[max(0, len(lines)-40):], "\n"))
		}
	})
	s.process = p
	s.readConfig()
}

// restart stops the loop and starts another.
func (s *stack) restart() {
	s.Helper()
	s.stop()
	s.start()
}

// log returns what the last loop that was started has logged.
func (s *stack) log() string { return testbed.ReadFile(s, s.logFile) }

func (s *stack) waitForLog(text string) {
	s.Helper()
	s.Eventually("the log says "+text, func() error { return rig.Same(strings.Contains(s.log(), text), true) })
}
