package catalog

import (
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
	// Incomplete means that the stored backends may have further instances, of which Consul has not told yet.
	Incomplete bool
	// Instances are sorted by registration id. A service that is gone has none.
	Instances []Instance
	// Hosts has the names that Config.HostsIn found.
	Hosts map[string]Answer
}

// Answer is what a look-up gave. IP is invalid if it has never succeeded.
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
	// SpecInDoubt means that Spec is nil because of a fault that may pass.
	SpecInDoubt bool
	// SpecPending means, on top of that, that the first look at the allocation is still under way.
	SpecPending bool
	// Unmatched means that the job was read, and none of its blocks could be told to be this instance's.
	Unmatched bool
	// Stranded means that the registration is gone, and its task may well run on: its
	// node may have been taken for down. NodeDown means that Nomad has said so.
	Stranded, NodeDown bool
	Consul             ConsulVerdict
}

// Spec is a service block in one version of a job.
type Spec struct {
	client.ServiceBlock
	JobCreated  uint64
	JobModified uint64
	// owner is the task, or "group-" and the group, as it stands in a registration id.
	owner, group string
	// Namesakes are all blocks of the job that register this name, this one among them.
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

// find returns the block that made a registration, or nil if there are several with different checks.
func (j jobSpec) find(r *client.Registration) *Spec {
	blocks := j.couldHaveMade(r)
	differs := func(other *Spec) bool { return !reflect.DeepEqual(other.Checks, blocks[0].Checks) }
	if len(blocks) == 0 || slices.ContainsFunc(blocks[1:], differs) {
		return nil
	}
	return blocks[0]
}

// couldHaveMade gives the blocks that fit a registration. Its id cannot be split, so each block's id is put together and compared.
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
	return blocks
}

// CouldExpandTo reports whether interpolating the ${...} in a template could give a text.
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
