package runtime

import (
	"context"
	"fmt"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/haproxy/internal/section"
	"github.com/haproxynomad/haproxy-nomad/internal/convention"
)

// MakeSlots makes servers as plan.SlotMaker describes.
func (s *Socket) MakeSlots(ctx context.Context, worker plan.Worker, slots []plan.NewSlot) error {
	groups := make([][]string, len(slots))
	for i, slot := range slots {
		settings, server := slot.Backend.Settings, slot.Backend.Name+"/"+plan.SlotName(slot.Index)
		// A server can't be given a check later, so the free one from the file is replaced.
		groups[i] = []string{"del server " + server, "add server " + server + " " + section.ServerArguments(slot)}
		if settings.Check.Kind != plan.CheckOff {
			groups[i] = append(groups[i], "enable health "+server)
		}
		if settings.Cookie != "" {
			groups[i] = append(groups[i], "enable dynamic-cookie backend "+slot.Backend.Name)
		}
	}
	replies, err := s.runGroups(ctx, worker, groups)
	if err != nil {
		return err
	}
	refusals := plan.Refusals{}
	for i, commands := range groups {
		// If the old server stays, adding the new one fails.
		if !strings.Contains(replies[1], serverAdded) || strings.Join(replies[2:len(commands)], "") != "" {
			refusals[slots[i].Backend.Name] = "add server: " + oneLine(replies[:len(commands)]...)
		}
		replies = replies[len(commands):]
	}
	if len(refusals) > 0 {
		return refusals
	}
	return nil
}

const serverAdded = "New server registered"

func oneLine(replies ...string) string {
	return strings.Join(strings.Fields(strings.Join(replies, " ")), " ")
}

// MakeBackend adds a backend from a template, with one free slot, and lets it take requests.
func (s *Socket) MakeBackend(ctx context.Context, worker plan.Worker, backend *plan.Backend, template string) error {
	line := fmt.Sprintf("experimental-mode on;add backend %s from %s mode %s", backend.Name, template, backend.Settings.Mode)
	if !s.direct.Load() {
		line = "@!" + string(worker) + ";" + line
	}
	// A master answers the first command by itself, so the replies can't be counted.
	reply, err := s.exchange(ctx, line, commandTimeout)
	if err != nil {
		return err
	}
	if !strings.Contains(reply, "New backend registered") {
		return fmt.Errorf("add backend: %s", oneLine(reply))
	}
	// A backend without a server would look like none at all.
	commands := []string{fmt.Sprintf("add server %s/%s %s weight 1", backend.Name, plan.SlotName(0), convention.FreeAddress())}
	if check := backend.Settings.Check; check.Kind == plan.CheckHTTP {
		commands = append(commands, "add map "+section.CheckPathsMap+" "+backend.Name+" "+check.Path)
	}
	replies, err := s.run(ctx, worker, append(commands, "publish backend "+backend.Name)...)
	if err == nil && (!strings.Contains(replies[0], serverAdded) || oneLine(replies[1:]...) != "Backend published.") {
		return fmt.Errorf("completing the backend: %s", oneLine(replies...))
	}
	return err
}
