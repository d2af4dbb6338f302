package runtime

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
)

// addressPatience bounds the wait between HAProxy accepting a slot's new address and reporting that address.
const addressPatience = time.Second

type slotID struct {
	backend string
	index   int
}

func slotOf(change plan.Change) slotID { return slotID{change.Backend, change.Index} }

// applier is one call of Apply.
type applier struct {
	socket   *Socket
	worker   plan.Worker
	refusals plan.Refusals
	// misplaced holds the slots whose new address could not be set. They must stay out of service.
	misplaced map[slotID]bool
}

// Apply makes changes as plan.Target describes.
func (s *Socket) Apply(ctx context.Context, worker plan.Worker, changes []plan.Change) error {
	a := applier{socket: s, worker: worker, refusals: plan.Refusals{}, misplaced: map[slotID]bool{}}
	for len(changes) > 0 {
		n := distinctSlots(changes)
		if err := a.setAddresses(ctx, changes[:n]); err != nil {
			return err
		}
		if err := a.setStates(ctx, changes[:n]); err != nil {
			return err
		}
		changes = changes[n:]
	}
	if len(a.refusals) > 0 {
		return a.refusals
	}
	return nil
}

// distinctSlots returns the length of the longest prefix of changes in which no slot appears twice.
func distinctSlots(changes []plan.Change) int {
	seen := map[slotID]bool{}
	for i, change := range changes {
		if seen[slotOf(change)] {
			return i
		}
		seen[slotOf(change)] = true
	}
	return len(changes)
}

// setAddresses sets the new addresses of free slots, and waits until HAProxy reports them. HAProxy 3 answers first and sets an
// address later. A slot that was enabled at once could send requests to its previous instance.
func (a *applier) setAddresses(ctx context.Context, changes []plan.Change) error {
	pending := slices.DeleteFunc(slices.Clone(changes), func(c plan.Change) bool {
		return c.To.State == plan.Free || c.To.Address == c.From.Address
	})
	deadline := time.Now().Add(addressPatience)
	for pause := time.Duration(0); len(pending) > 0; pause = 2*pause + time.Millisecond {
		time.Sleep(pause)
		lastTry := time.Now().After(deadline)
		replies, servers, err := a.tryAddresses(ctx, pending)
		if err != nil {
			return err
		}
		var late []plan.Change
		for i, c := range pending {
			switch slots := servers[c.Backend]; {
			case c.Index < len(slots) && slots[c.Index].Address == c.To.Address:
			case accepted(replies[i]) && !lastTry:
				late = append(late, c)
			default:
				a.misplaced[slotOf(c)] = true
				a.refuse(c, addressCommand(c), "the slot is not at that address. "+replies[i])
			}
		}
		pending = late
	}
	return nil
}

// tryAddresses sends the commands that set the addresses, and then reads the servers of their backends. It returns the reply
// to each change, and the servers by backend. Usually all of this takes one exchange.
func (a *applier) tryAddresses(ctx context.Context, changes []plan.Change) ([]string, map[string][]plan.Server, error) {
	var sets, reads [][]string
	servers := map[string][]plan.Server{}
	for _, c := range changes {
		sets = append(sets, []string{addressCommand(c)})
		if _, listed := servers[c.Backend]; !listed {
			reads, servers[c.Backend] = append(reads, []string{"show servers state " + c.Backend}), nil
		}
	}
	replies, err := a.socket.runGroups(ctx, a.worker, append(sets, reads...))
	if err != nil {
		return nil, nil, err
	}
	for _, reply := range replies[len(changes):] {
		// If the worker lacks the backend, this reply does not parse and adds no servers. The reply to the
		// change then has the reason.
		read, _, _ := parseServers(reply)
		maps.Copy(servers, read)
	}
	return replies[:len(changes)], servers, nil
}

func (a *applier) setStates(ctx context.Context, changes []plan.Change) error {
	groups := make([][]string, len(changes))
	for i, c := range changes {
		if a.misplaced[slotOf(c)] {
			continue
		}
		groups[i] = commandsFor(c)
		if a.socket.direct.Load() && !isEnabled(c.From) && isEnabled(c.To) {
			// Through a stats socket, a command can't name its worker. So someone else's reload may have put
			// another address into the slot meanwhile. Set the address again in the same group, since all commands
			// of a group reach the same worker.
			groups[i] = slices.Insert(groups[i], 0, addressCommand(c))
		}
	}
	replies, err := a.socket.runGroups(ctx, a.worker, groups)
	if err != nil {
		return err
	}
	for i, commands := range groups {
		for j, command := range commands {
			if !accepted(replies[j]) {
				a.refuse(changes[i], command, replies[j])
			}
		}
		replies = replies[len(commands):]
	}
	return nil
}

func (a *applier) refuse(change plan.Change, command, reply string) {
	a.refusals[change.Backend] = cmp.Or(a.refusals[change.Backend], command+": "+strings.Join(strings.Fields(reply), " "))
}

func setServer(change plan.Change, arguments string) string {
	return "set server " + change.Backend + "/" + plan.SlotName(change.Index) + " " + arguments
}

func addressCommand(change plan.Change) string {
	return setServer(change, fmt.Sprintf("addr %s port %d", change.To.Address.Addr(), change.To.Address.Port()))
}

func isEnabled(slot plan.Slot) bool { return slot.State != plan.Free && slot.State != plan.Held }

// commandsFor returns the runtime commands for a change, except the command that sets the address. The slot is enabled last,
// after its check port and weight are set.
func commandsFor(change plan.Change) []string {
	from, to := change.From, change.To
	var commands []string
	set := func(args ...string) {
		for _, arg := range args {
			commands = append(commands, setServer(change, arg))
		}
	}
	if isEnabled(from) && !isEnabled(to) {
		set("state maint")
	}
	if to.CheckPort != from.CheckPort {
		set("check-port " + strconv.Itoa(int(to.CheckPort)))
	}
	if to.Weight != from.Weight {
		set("weight " + strconv.Itoa(to.Weight))
	}
	switch to.State {
	case from.State:
	case plan.Serving:
		set("state ready", "health up")
	case plan.Checking:
		// A server that leaves maintenance is UP at once. So it goes to drain first, where it takes no requests,
		// and is marked down there.
		set("state drain", "health down", "state ready")
	case plan.Drained:
		set("state drain")
	}
	return commands
}

// accepted reports whether a reply to "set server" means success. HAProxy gives success and failure the same severity, so this
// matches the wording of each HAProxy version.
func accepted(reply string) bool {
	return reply == "" || slices.ContainsFunc(
		[]string{"IP changed from", "port changed from", "no need to change", "nothing changed"},
		func(start string) bool { return strings.HasPrefix(reply, start) })
}
