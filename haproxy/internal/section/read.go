package section

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/haproxy/internal/record"
	"github.com/haproxynomad/haproxy-nomad/internal/convention"
	"github.com/haproxynomad/haproxy-nomad/internal/haproxycfg"
)

// IsOurs reports whether the provider wrote a section.
func IsOurs(section haproxycfg.Section) bool {
	return (section.Kind == "backend" || section.Kind == "frontend") &&
		record.Is(section.Value("description"))
}

var sectionName = regexp.MustCompile(`^[A-Za-z0-9_.:-]+$`)

// Read gives the plan that our sections among these were written from. A slot
// that was stored with an instance but not enabled comes back as Held.
func Read(all []haproxycfg.Section) (plan.Config, error) {
	defined, err := readDefinitions(all)
	if err != nil {
		return plan.Config{}, err
	}
	return defined.read(all)
}

func (defined definitions) read(all []haproxycfg.Section) (plan.Config, error) {
	var config plan.Config
	for _, section := range all {
		if !IsOurs(section) || IsPlaceholder(section) || FrontendOfCompanion(section.Name) != "" {
			continue
		}
		var err error
		switch name := strings.Clone(section.Name); {
		case !sectionName.MatchString(name):
			err = errors.New("its name is not one that we write")
		case section.Kind == "frontend":
			var frontend plan.Frontend
			frontend, err = record.ReadFrontend(name, section.Value("description"), defined)
			config.Frontends = append(config.Frontends, frontend)
		default:
			backend := &plan.Backend{Name: name}
			err = defined.readBackend(section, backend)
			config.Backends = append(config.Backends, backend)
		}
		if err != nil {
			return plan.Config{}, fmt.Errorf("%s %q: %w", section.Kind, section.Name, err)
		}
	}
	slices.SortFunc(config.Frontends, func(a, b plan.Frontend) int { return cmp.Compare(a.Name, b.Name) })
	slices.SortFunc(config.Backends, func(a, b *plan.Backend) int { return cmp.Compare(a.Name, b.Name) })
	return config, nil
}

// readBackend fills in a backend from its stored section. It finds each slot by its server's name, since a Data Plane API may
// write the lines in any order. A slot whose line is missing is read as free, and the next write restores its line.
func (defined definitions) readBackend(section haproxycfg.Section, backend *plan.Backend) (err error) {
	if err = record.ReadBackend(backend, section.Value("description"), defined); err != nil {
		return err
	}
	slots, count := map[int]plan.Slot{}, 1
	var link plan.Link
	for _, words := range section.Lines {
		if words[0] != "server" {
			continue
		}
		var index int
		var ours bool
		if len(words) >= 3 {
			index, ours = convention.SlotIndex(words[1])
		}
		if !ours {
			return fmt.Errorf("expected a server such as %s with an address, found %.200q", plan.SlotName(0), strings.Join(words, " "))
		}
		if slots[index], err = readSlot(words[2], words[3:]); err != nil {
			return fmt.Errorf("server %s: %w", words[1], err)
		}
		count, link = max(count, index+1), slots[index].Link
	}
	backend.Slots = make([]plan.Slot, count)
	for i := range backend.Slots {
		var stored bool
		if backend.Slots[i], stored = slots[i]; !stored {
			backend.Slots[i] = plan.Slot{Weight: 1, Link: link}
		}
	}
	return nil
}

func readSlot(address string, words []string) (plan.Slot, error) {
	slot := plan.Slot{State: plan.Serving, Weight: 1}
	var err error
	if slot.Address, err = netip.ParseAddrPort(address); err != nil || slot.Address.Addr().Zone() != "" {
		return slot, fmt.Errorf("%q is not an IP address and port", address)
	}
	for i, option := range words {
		var argument string
		var n uint64
		if i+1 < len(words) {
			argument = words[i+1]
		}
		switch option {
		case "disabled":
			slot.State = plan.Held
		case "weight":
			n, err = strconv.ParseUint(argument, 10, 16)
			slot.Weight = int(n)
		case "port":
			n, err = strconv.ParseUint(argument, 10, 16)
			slot.CheckPort = uint16(n)
		case "backup":
			slot.Link.Backup = true
		case "ssl":
			slot.Link.TLS = true
		case "ca-file":
			slot.Link.CAFile, err = strings.Clone(argument), convention.CheckPath(argument)
		case "proto", "alpn":
			slot.Link.H2 = argument == "h2"
		case "send-proxy":
			slot.Link.ProxyProtocol = 1
		case "send-proxy-v2":
			slot.Link.ProxyProtocol = 2
		}
		if err != nil {
			return slot, fmt.Errorf("%s: %w", option, err)
		}
	}
	if slot.State == plan.Held && convention.IsFreeAddress(slot.Address) {
		slot.State, slot.Address = plan.Free, netip.AddrPort{}
	}
	return slot, nil
}
