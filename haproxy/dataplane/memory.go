package dataplane

import (
	"sync"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
)

type slotID struct {
	backend string
	index   int
}

// remembered holds the facts about a slot that HAProxy's statistics, as the API returns them, do not always show.
type remembered struct {
	checkPort uint16
	// weight is hidden in maintenance and during a slow start.
	weight int
	// drain is hidden while the slot is down.
	drain bool
}

// slotMemory holds what is remembered about the slots of one worker.
type slotMemory struct {
	sync.Mutex
	worker plan.Worker
	seeded bool
	slots  map[slotID]remembered
}

// turnTo makes the memory belong to worker, and clears it if it belonged to another. The caller holds the lock.
func (m *slotMemory) turnTo(worker plan.Worker) {
	if m.worker != worker || m.slots == nil {
		m.worker, m.seeded, m.slots = worker, false, map[slotID]remembered{}
	}
}

func (m *slotMemory) knows(worker plan.Worker) bool {
	m.Lock()
	defer m.Unlock()
	return m.worker == worker && m.seeded
}

// seed fills in, from the stored config, the slots that Apply has not changed yet. The config does not record draining, so
// each of these slots is remembered as possibly drained.
func (m *slotMemory) seed(worker plan.Worker, stored plan.Config) {
	m.Lock()
	defer m.Unlock()
	m.turnTo(worker)
	m.seeded = true
	for _, backend := range stored.Backends {
		for i, slot := range backend.Slots {
			id := slotID{backend.Name, i}
			if _, known := m.slots[id]; !known {
				m.slots[id] = remembered{checkPort: slot.CheckPort, weight: slot.Weight, drain: true}
			}
		}
	}
}

// applied records a change that was made. For a Free slot, the weight and check port are recorded although they were not sent
// to HAProxy. They are set anew when the slot is filled.
func (m *slotMemory) applied(worker plan.Worker, change plan.Change) {
	m.Lock()
	defer m.Unlock()
	m.turnTo(worker)
	to := change.To
	m.slots[slotID{change.Backend, change.Index}] = remembered{checkPort: to.CheckPort, weight: to.Weight, drain: to.State == plan.Drained}
}

func (m *slotMemory) recall(worker plan.Worker, id slotID) (slot remembered, known bool) {
	m.Lock()
	defer m.Unlock()
	slot, known = m.slots[id]
	return slot, known && m.worker == worker
}

func (m *slotMemory) sawDrain(worker plan.Worker, id slotID, drain bool) {
	m.Lock()
	defer m.Unlock()
	if slot, known := m.slots[id]; known && m.worker == worker {
		slot.drain = drain
		m.slots[id] = slot
	}
}
