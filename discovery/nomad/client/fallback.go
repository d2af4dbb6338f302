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

// KeepWatch notices within watchInterval plus answerPatience that an agent has stopped answering.
const (
	watchInterval  = time.Second
	answerPatience = 1500 * time.Millisecond
)

// tenure is a period during which the client uses one agent, and the cluster has one leader. Ending it cancels the calls in
// flight, which would otherwise hang on a frozen agent or leader.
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

// Address returns the address of the agent in use.
func (c *Client) Address() string { return c.tenure.Load().agent.address }

// KeepWatch polls the agent in use until ctx ends, and switches to another agent if it is dead, frozen or has no leader. After
// a switch it calls moved with the new address. If the client has no fallbacks, KeepWatch returns at once.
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

// leaderOf returns the leader that an agent knows of, or "" if the agent knows of none or does not answer.
func (c *Client) leaderOf(ctx context.Context, a *agent) string {
	ctx, cancel := context.WithTimeout(ctx, answerPatience)
	defer cancel()
	// With stale, the agent answers from its own state, and does not forward the request to the leader.
	leader, _ := getAside[string](ctx, c, a, "/v1/status/leader", url.Values{"stale": {"true"}})
	return leader
}

// reconsider replaces tenure t if its agent has failed and another agent works, or if the leader has changed. It does nothing
// if t has been replaced already.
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

// openAnywhere is like open, but fails over. It asks the agent in use, and if no reply comes and the tenure is then replaced,
// it tries once more in the new tenure. over picks which of an agent's HTTP clients to use.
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

// releasing is a reply's body that calls release when it is closed.
type releasing struct {
	io.ReadCloser
	release func()
}

func (r releasing) Close() error {
	defer r.release()
	return r.ReadCloser.Close()
}
