package testbed

import (
	"fmt"
	"regexp"
	"strconv"
)

// WaitForPeers waits until the worker would hand its stick tables to the next one.
// For 10 s after a cold start, HAProxy 2.6 waits to be sent tables itself, and a reload empties them.
func (h *HAProxy) WaitForPeers() {
	h.t.Helper()
	const resyncFinished = 0x3
	section := regexp.MustCompile(`id=(\S+) disabled=0 flags=0x([0-9a-f]+)`)
	Eventually(h.t, "HAProxy's peers are in sync", func() error {
		// Without a peers section, "show peers" alone would have an empty reply.
		for _, found := range section.FindAllStringSubmatch(h.Command("show peers; @1 show version"), -1) {
			if flags, _ := strconv.ParseUint(found[2], 16, 64); flags&resyncFinished != resyncFinished {
				return fmt.Errorf("%s has the flags %#x", found[1], flags)
			}
		}
		return nil
	})
}
