package traefik

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/internal/edge"
	"github.com/haproxynomad/haproxy-nomad/models"
)

// maxChain bounds the middlewares of one router, with its chains unfolded.
const maxChain = 32

// chain is what a router's middlewares come to.
type chain struct {
	// policies are the operator's that the frontend runs, ahead of the steps.
	policies []string
	steps    []edge.Step
	compress bool
	count    int
	// keepsOut means that some part may turn a client away for who it is, and
	// restricts that some part does more than change the reply.
	keepsOut, restricts bool
}

// weigh notes what a part does to requests.
func (c *chain) weigh(step edge.Step) {
	c.keepsOut = c.keepsOut || edge.KeepsOut(step.Policy)
	step.ResponseHeaders, step.HSTS, step.CORS, step.Compress = nil, "", nil, false
	c.restricts = c.restricts || !isEmpty(step)
}

func isEmpty(step edge.Step) bool {
	return edge.Encode([]edge.Step{step}) == edge.Encode([]edge.Step{{Name: step.Name}})
}

// redirectsToHTTPS reports whether every plain request is redirected.
func (c *chain) redirectsToHTTPS() bool {
	return slices.ContainsFunc(c.steps, func(step edge.Step) bool {
		return step.Redirect != nil && step.Redirect.Scheme == "https" && step.Redirect.FromHost == ""
	})
}

// unfold adds middlewares to a chain, in their order.
func (r *resolver) unfold(c *chain, names []string, tcp bool, hosts []string) error {
	for _, reference := range names {
		if c.count++; c.count > maxChain {
			return fmt.Errorf("it has more than %d middlewares, or a chain that holds itself", maxChain)
		}
		var err error
		switch name, provider, _ := strings.Cut(strings.ToLower(reference), "@"); {
		case provider == "file":
			err = r.addPolicy(c, name, tcp)
		case provider == "" || provider == "nomad" || provider == "nomad-"+strings.ToLower(r.Namespace):
			err = r.addMiddleware(c, element{tcp, name}, hosts)
		default:
			err = errors.New("only those in this namespace's tags, and the operator's policies as name@file, can be used")
		}
		if err != nil && c.count <= maxChain {
			return fmt.Errorf("middleware %.64s: %w", reference, err)
		} else if err != nil {
			return err
		}
	}
	return nil
}

func (r *resolver) addPolicy(c *chain, name string, tcp bool) error {
	policy, err := r.Site.Policy(name)
	first := len(c.policies)+len(c.steps) == 0
	// In the frontend a policy needs no reload, and only there is the backend of an auth service known.
	if first || tcp || policy.ForwardAuth != nil && policy.ForwardAuth.Service != "" {
		c.policies = append(c.policies, name)
		c.weigh(edge.Step{Policy: policy})
	} else {
		c.add(edge.Step{Name: name + "@file", Policy: policy})
	}
	return err
}

func (r *resolver) addMiddleware(c *chain, at element, hosts []string) error {
	m, defined := r.own[at.String()]
	if !defined {
		m, defined = r.Borrow()[at.String()]
	}
	switch {
	case !defined:
		return errors.New("no running service of the namespace defines it; one of the operator's needs @file")
	case m.Fault != "":
		return errors.New(m.Fault)
	case m.Chain != nil:
		return r.unfold(c, m.Chain, at.tcp, hosts)
	case m.regex != "":
		steps, err := m.redirects(hosts)
		c.steps, c.restricts = append(c.steps, steps...), true
		return err
	}
	c.add(m.Step)
	return r.Site.Enforceable(m.Policy)
}

func (c *chain) add(step edge.Step) {
	c.compress, step.Compress = c.compress || step.Compress, false
	if c.weigh(step); !isEmpty(step) {
		c.steps = append(c.steps, step)
	}
}

// guards names each of a chain's parts that may keep a client out.
func (c *chain) guards() []string {
	guards := slices.Clone(c.policies)
	for _, step := range c.steps {
		if step.Ends {
			guards = append(guards, step.Name)
		}
		if edge.KeepsOut(step.Policy) {
			guard := models.Policy{Allow: step.Allow, BasicAuth: step.BasicAuth, ForwardAuth: step.ForwardAuth, HAProxy: step.HAProxy}
			guards = append(guards, edge.Encode([]edge.Step{{Policy: guard}}))
		}
	}
	return guards
}
