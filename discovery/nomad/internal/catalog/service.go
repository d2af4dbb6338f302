package catalog

import (
	"cmp"
	"maps"
	"net/netip"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/client"
)

// Service is all that is known of one service. It is never modified once published.
type Service struct {
	ID client.ServiceID
	// Skipped marks a listed service that Config.Wants turned down, so it was not read.
	Skipped bool
	// Withdrawn marks a service that the operator no longer lists, and that gives up its routes at once.
	Withdrawn bool
	// Incomplete means that the stored backends may have further instances in Consul, which Consul has not shown yet.
	Incomplete bool
	// Instances has the registered instances and then the stranded ones, each sorted by registration id. A service that is gone
	// has none.
	Instances []Instance
	// Hosts has the look-up result for each host name that Config.HostsIn found in the service's tags.
	Hosts map[string]Answer
}

// Answer is the result of looking up a host name. IP is invalid if no look-up of the name has succeeded yet.
type Answer struct {
	IP      netip.Addr
	Failure string
}

// Instance is a registration, with what the rest of Nomad says about it.
type Instance struct {
	*client.Registration
	// IP is invalid if Address is neither an IP address nor a name that has resolved.
	IP netip.Addr
	// LookupFailure is set for a host name that has never resolved.
	LookupFailure string
	// Allocation is nil if it could not be read, or if Nomad no longer has it.
	Allocation *client.Allocation
	// Ended means that the registration has outlived its allocation.
	Ended bool
	// Spec is nil if the job could not be read.
	Spec *Spec
	// SpecInDoubt means that Spec is nil for a reason that may be temporary.
	SpecInDoubt bool
	// SpecPending narrows SpecInDoubt: the reason is that a look-up of the allocation is still under way.
	SpecPending bool
	// Unmatched means that the job was read, but it is not clear which of its service blocks made this registration.
	Unmatched bool
	// Lookalike, if set, is another block that could have made this registration, and that has other meta than Spec.
	Lookalike *Spec
	// Stranded means that the registration is gone although its task may still run, as when Nomad takes its node for down.
	// NodeDown means that Nomad has also marked the allocation as lost or unknown.
	Stranded, NodeDown bool
	Consul             ConsulVerdict
}

// Spec is a service block in one version of a job.
type Spec struct {
	client.ServiceBlock
	JobCreated  uint64
	JobModified uint64
	// owner is the block's part of a registration id: the task's name, or "group-" and the group's name.
	owner, group string
	// Namesakes are all of the job's blocks that register the same service name, including this block.
	Namesakes []*Spec
}

// jobSpec holds the service blocks of one version of a job, by name.
// Blocks with an interpolated name are under "".
type jobSpec map[string][]*Spec

func newJobSpec(job client.Job) jobSpec {
	spec := jobSpec{}
	add := func(group, owner string, blocks []client.ServiceBlock) {
		for _, block := range blocks {
			name := block.Name
			if strings.Contains(name, "${") {
				name = ""
			}
			spec[name] = append(spec[name], &Spec{ServiceBlock: block, JobCreated: job.CreateIndex, JobModified: job.JobModifyIndex, owner: owner, group: group})
		}
	}
	for _, group := range job.TaskGroups {
		add(group.Name, "group-"+group.Name, group.Services)
		for _, task := range group.Tasks {
			add(group.Name, task.Name, task.Services)
		}
	}
	for name, namesakes := range spec {
		for _, s := range namesakes {
			if name != "" {
				s.Namesakes = namesakes
			}
		}
	}
	return spec
}

// find returns the block that made a registration. It returns nil if no block fits, or if several fit and their checks differ.
func (j jobSpec) find(r *client.Registration) *Spec {
	blocks := j.couldHaveMade(r)
	differs := func(other *Spec) bool { return !reflect.DeepEqual(other.Checks, blocks[0].Checks) }
	if len(blocks) == 0 || slices.ContainsFunc(blocks[1:], differs) {
		return nil
	}
	return blocks[0]
}

// couldHaveMade returns the blocks that could have made a registration. A registration id can't be split into its parts, which
// may contain hyphens. So the id that each block would produce is built and compared.
func (j jobSpec) couldHaveMade(r *client.Registration) (blocks []*Spec) {
	labelIn := func(spec *Spec) (string, bool) {
		return strings.CutPrefix(r.ID, "_nomad-task-"+r.AllocID+"-"+spec.owner+"-"+r.ServiceName+"-")
	}
	// A job may have hundreds of blocks of one name, so the usual case is tried cheaply first.
	for i, spec := range j[r.ServiceName] {
		if strings.HasSuffix(r.ID, spec.PortLabel) {
			if label, fits := labelIn(spec); fits && label == spec.PortLabel {
				return j[r.ServiceName][i : i+1]
			}
		}
	}
	for _, spec := range slices.Concat(j[r.ServiceName], j[""]) {
		if label, fits := labelIn(spec); fits && CouldExpandTo(spec.Name, r.ServiceName) && CouldExpandTo(spec.PortLabel, label) {
			blocks = append(blocks, spec)
		}
	}
	if len(blocks) < 2 {
		return blocks
	}
	// Several interpolated names fit, so the tags decide. If no block's tags fit, the job has changed, and they can't.
	fits := func(tags []string) bool { return slices.EqualFunc(tags, r.Tags, CouldExpandTo) }
	byTags := slices.DeleteFunc(slices.Clone(blocks), func(b *Spec) bool { return !fits(b.Tags) && (len(b.CanaryTags) == 0 || !fits(b.CanaryTags)) })
	if len(byTags) > 0 {
		return byTags
	}
	return blocks
}

// lookalike returns a block that could also have made a registration, and whose meta is not that of the chosen block.
// It returns nil if there is none. chosen may be nil.
func (j jobSpec) lookalike(r *client.Registration, chosen *Spec) *Spec {
	if len(j[""]) == 0 {
		return nil
	}
	own := cmp.Or(chosen, &Spec{})
	for _, b := range j.couldHaveMade(r) {
		if !maps.Equal(b.Meta, own.Meta) || !maps.Equal(b.CanaryMeta, own.CanaryMeta) {
			return b
		}
	}
	return nil
}

// CouldExpandTo reports whether text could result from filling in the ${...} variables in template.
func CouldExpandTo(template, text string) bool {
	literal, rest, found := strings.Cut(template, "${")
	if !found {
		return template == text
	}
	text, ok := strings.CutPrefix(text, literal)
	for ok {
		_, rest, _ = strings.Cut(rest, "}")
		if literal, rest, found = strings.Cut(rest, "${"); !found {
			return strings.HasSuffix(text, literal)
		}
		_, text, ok = strings.Cut(text, literal)
	}
	return false
}

// The last label starts with a letter, so that 010.1.1.1 is a bad address and not a name.
var hostName = regexp.MustCompile(`^([A-Za-z0-9_][A-Za-z0-9_-]{0,62}\.){0,16}[A-Za-z][A-Za-z0-9-]{0,62}\.?$`)

func parseIP(address string) (netip.Addr, bool) {
	if strings.HasPrefix(address, "[") && strings.HasSuffix(address, "]") {
		address = address[1 : len(address)-1]
	}
	ip, err := netip.ParseAddr(address)
	// A zone is free text, and means nothing on another machine.
	if err != nil || ip.Zone() != "" {
		return netip.Addr{}, false
	}
	return ip.Unmap(), true
}
