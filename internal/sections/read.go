package sections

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
	"github.com/haproxynomad/haproxy-nomad/internal/haproxycfg"
)

// IsOurs reports whether the provider wrote a section.
func IsOurs(section haproxycfg.Section) bool {
	return (section.Kind == "backend" || section.Kind == "frontend") &&
		strings.HasPrefix(section.Value("description"), recordPrefix)
}

var sectionName = regexp.MustCompile(`^[A-Za-z0-9_.:-]+$`)

// Read gives the plan that our sections among these were written from. A slot
// that was stored with an instance but not enabled comes back as Held.
func Read(all []haproxycfg.Section) (plan.Config, error) {
	var config plan.Config
	for _, section := range all {
		if !IsOurs(section) {
			continue
		}
		var err error
		switch name := strings.Clone(section.Name); {
		case !sectionName.MatchString(name):
			err = errors.New("its name is not one that we write")
		case section.Kind == "frontend":
			frontend := plan.Frontend{Name: name}
			err = decode(section.Value("description"), frontendFields(&frontend))
			config.Frontends = append(config.Frontends, frontend)
		default:
			backend := &plan.Backend{Name: name}
			err = readBackend(section, backend)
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

func readBackend(section haproxycfg.Section, backend *plan.Backend) error {
	if err := decode(section.Value("description"), backendFields(&backend.Owner, &backend.Settings)); err != nil {
		return err
	}
	if backend.Owner.Namespace == "" || backend.Owner.Service == "" || backend.Settings.Check.Kind == "" {
		return errors.New("its description is incomplete")
	}
	for _, words := range section.Lines {
		if words[0] != "server" {
			continue
		}
		name := plan.SlotName(len(backend.Slots))
		if len(words) < 3 || words[1] != name {
			return fmt.Errorf("expected server %s with an address, found %q", name, strings.Join(words, " "))
		}
		slot, err := readSlot(words[2], words[3:])
		if err != nil {
			return fmt.Errorf("server %s: %w", name, err)
		}
		backend.Slots = append(backend.Slots, slot)
	}
	if len(backend.Slots) == 0 {
		return errors.New("it has no server")
	}
	return nil
}

func readSlot(address string, options []string) (plan.Slot, error) {
	slot := plan.Slot{State: plan.Serving, Weight: 1}
	var err error
	if slot.Address, err = netip.ParseAddrPort(address); err != nil || slot.Address.Addr().Zone() != "" {
		return slot, fmt.Errorf("%q is not an IP address and port", address)
	}
	for i, option := range options {
		var argument string
		var n uint64
		if i+1 < len(options) {
			argument = options[i+1]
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
			slot.Link.CAFile, err = strings.Clone(argument), CheckPath(argument)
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
	if slot.State == plan.Held && slot.Address == freeAddress() {
		slot.State, slot.Address = plan.Free, netip.AddrPort{}
	}
	return slot, nil
}

var backendReference = regexp.MustCompile(BackendPrefix + `[A-Za-z0-9_.-]+`)

// Surroundings describes the sections that are not ours, given in the order
// that HAProxy loads them, up to where our sections follow.
func Surroundings(all []haproxycfg.Section) plan.Surroundings {
	s := plan.Surroundings{
		Proxies:    map[string]bool{},
		Referenced: map[string]bool{},
		Modes:      map[string]plan.Mode{"": plan.ModeTCP},
	}
	for _, section := range all {
		if IsOurs(section) {
			continue
		}
		if section.IsProxy() {
			s.Proxies[section.Name] = true
		}
		if section.Kind == "defaults" {
			mode := plan.ModeTCP
			if section.From != "" {
				mode = cmp.Or(s.Modes[section.From], mode)
			}
			mode = cmp.Or(plan.Mode(section.Value("mode")), mode)
			s.Modes[section.Name], s.Modes[""] = mode, mode
		}
		for _, words := range section.Lines {
			for _, name := range backendReference.FindAllString(strings.Join(words, " "), -1) {
				s.Referenced[name] = true
			}
		}
	}
	return s
}
