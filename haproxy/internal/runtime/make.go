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
	refusals := plan.Refusals{}
	for len(slots) > 0 {
		// Each line holds the slots of only one backend, so it is clear which backend a refusal is about.
		backend, line, count := slots[0].Backend.Name, "", 0
		for ; count < len(slots) && slots[count].Backend.Name == backend && len(line) < s.lineLimit(); count++ {
			line += makeCommands(slots[count])
		}
		reply, err := s.runLine(ctx, worker, strings.TrimSuffix(line, ";"))
		if err != nil {
			return err
		}
		if complaint := oneLine(expectedReplies().Replace(reply)); strings.Count(reply, serverAdded) != count {
			// A worker that has just been replaced refuses everything.
			if info, err := s.Info(ctx, worker); err != nil || info["Stopping"] != 0 {
				return fmt.Errorf("%w: worker %s answered %.100q", plan.ErrUnavailable, worker, complaint)
			}
			refusals[backend] = fmt.Sprintf("add server: %.300s", complaint)
		}
		slots = slots[count:]
	}
	if len(refusals) > 0 {
		return refusals
	}
	return nil
}

func makeCommands(slot plan.NewSlot) string {
	settings, server := slot.Backend.Settings, slot.Backend.Name+"/"+plan.SlotName(slot.Index)
	// A check can't be added to an existing server, so the free server from the file is deleted and added anew. If the
	// deletion fails, so does the addition.
	commands := "del server " + server + ";add server " + server + " " + section.ServerArguments(slot) + ";"
	if settings.Check.Kind != plan.CheckOff {
		commands += "enable health " + server + ";"
	}
	if settings.Cookie != "" || slot.Inherited.DynamicCookie {
		commands += "enable dynamic-cookie backend " + slot.Backend.Name + ";"
	}
	return commands
}

func expectedReplies() *strings.Replacer {
	return strings.NewReplacer(serverAdded, "", "Server deleted.", "", "No such server.", "")
}

// runLine sends a line of commands to a worker, and returns all replies as one text. It is for commands whose replies run
// can't split, because some of them end without an empty line.
func (s *Socket) runLine(ctx context.Context, worker plan.Worker, line string) (string, error) {
	if !s.direct.Load() {
		line = "@!" + string(worker) + ";" + line
	}
	return s.exchange(ctx, line, commandTimeout)
}

const serverAdded = "New server registered."

func oneLine(replies ...string) string {
	return strings.Join(strings.Fields(strings.Join(replies, " ")), " ")
}

// MakeBackend adds a backend from a template, with one free slot, and lets it take requests.
func (s *Socket) MakeBackend(ctx context.Context, worker plan.Worker, backend *plan.Backend, template string) error {
	reply, err := s.runLine(ctx, worker, fmt.Sprintf("experimental-mode on;add backend %s from %s mode %s", backend.Name, template, backend.Settings.Mode))
	if err != nil {
		return err
	}
	if !strings.Contains(reply, "New backend registered") {
		return fmt.Errorf("add backend: %s", oneLine(reply))
	}
	// We learn of a worker's backends from their servers, so a backend without a server would seem to be missing.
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
