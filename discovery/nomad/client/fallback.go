package client

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"sync"
	"time"
)

// An agent that stops answering is left after watchInterval and answerPatience at most.
const (
	watchInterval  = time.Second
	answerPatience = 1500 * time.Millisecond
)

// tenure is a time in which one agent is used, under one leader. Its end cancels the
// calls in flight, which would hang on a frozen agent or leader.
type tenure struct {
	agent  *agent
	leader string
	ctx    context.Context
	end    context.CancelFunc
}

func newTenure(a *agent, leader string) *tenure {
	t := &tenure{agent: a, leader: leader}
	t.ctx, t.end = context.WithCancel(context.Background())
	return t
}

// Address is that of the agent in use.
func (c *Client) Address() string { return c.tenure.Load().agent.address }

// KeepWatch leaves an agent that is dead, frozen or without a leader, until ctx ends. Without fallbacks it returns at once.
func (c *Client) KeepWatch(ctx context.Context, moved func(address string)) {
	for last := c.Address(); len(c.agents) > 1; {
		select {
		case <-time.After(watchInterval):
		case <-ctx.Done():
			return
		}
		if c.reconsider(ctx, c.tenure.Load()); c.Address() != last {
			last = c.Address()
			moved(last)
		}
	}
}

// leaderOf gives the leader that an agent knows of, or "" if it has none or does not answer.
func (c *Client) leaderOf(ctx context.Context, a *agent) string {
	ctx, cancel := context.WithTimeout(ctx, answerPatience)
	defer cancel()
	// With stale, the agent answers by itself.
	leader, _ := getAside[string](ctx, c, a, "/v1/status/leader", url.Values{"stale": {"true"}})
	return leader
}

// reconsider ends a tenure if its agent fails and another works, or if the leader has changed.
func (c *Client) reconsider(ctx context.Context, t *tenure) {
	c.choosing.Lock()
	defer c.choosing.Unlock()
	if c.tenure.Load() != t {
		return
	}
	next, leader := t.agent, c.leaderOf(ctx, t.agent)
	if leader == "" {
		next, leader = c.firstToAnswer(ctx)
	}
	switch {
	case leader == "" || next == t.agent && leader == t.leader:
	case next == t.agent && t.leader == "":
		t.leader = leader
	default:
		c.tenure.Store(newTenure(next, leader))
		t.end()
		t.agent.closeIdle()
	}
}

func (c *Client) firstToAnswer(ctx context.Context) (first *agent, leader string) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var once sync.Once
	var asking sync.WaitGroup
	for _, a := range c.agents {
		asking.Go(func() {
			if answer := c.leaderOf(ctx, a); answer != "" {
				once.Do(func() { first, leader = a, answer })
				cancel()
			}
		})
	}
	asking.Wait()
	return first, leader
}

// openAnywhere is open on the agent in use, and then on the next if that one has been left.
func (c *Client) openAnywhere(ctx context.Context, over func(*agent) *http.Client, path string, query url.Values) (*http.Response, error) {
	for attempt := 0; ; attempt++ {
		t := c.tenure.Load()
		during, cancel := context.WithCancel(ctx)
		detach := context.AfterFunc(t.ctx, cancel)
		release := func() {
			detach()
			cancel()
		}
		reply, err := c.open(during, t.agent, over(t.agent), path, query)
		if err == nil {
			reply.Body = releasing{reply.Body, release}
			return reply, nil
		}
		release()
		if _, answered := errors.AsType[*StatusError](err); answered || len(c.agents) == 1 || attempt > 0 || ctx.Err() != nil {
			return nil, err
		}
		if c.reconsider(ctx, t); c.tenure.Load() == t {
			return nil, err
		}
	}
}

// releasing is a body with something to do when it is closed.
type releasing struct {
	io.ReadCloser
	release func()
}

func (r releasing) Close() error {
	defer r.release()
	return r.ReadCloser.Close()
}
