package looptest

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/haproxynomad/haproxy-nomad/internal/testing/rig"
)

// allowTags lists networks that can't be merged, in tags of 50. The last, also in sorted order, is 127.200.0.6.
func allowTags(count int) (tags []string) {
	var networks []string
	for i := range count - 1 {
		networks = append(networks, fmt.Sprintf("127.%d.%d.0/24", 100+i/100, 2*(i%100)))
	}
	for part := range slices.Chunk(append(networks, "127.200.0.6"), 50) {
		tags = append(tags, "allow="+strings.Join(part, ","))
	}
	return tags
}

func TestALongAllowListIsHonouredToItsEnd(t *testing.T) {
	t.Parallel()
	for _, count := range []int{300, 2048} {
		t.Run(strconv.Itoa(count), func(t *testing.T) {
			s := newRoutingStack(t)
			s.register("default", rig.Tagged("web", append(allowTags(count), "domain=web.test")...), s.Origin().Address)
			s.start()
			s.Await(visit{URL: "http://web.test", From: "127.100.0.1", Status: 200})
			s.Check(visit{URL: "http://web.test", From: "127.200.0.6", Status: 200}, visit{URL: "http://web.test", From: "127.100.1.1", Status: 403})
		})
	}
}

func TestAnAllowListThatIsTooLongClosesItsRoute(t *testing.T) {
	s := newRoutingStack(t)
	s.register("default", rig.Tagged("web", append(allowTags(2049), "domain=web.test")...), s.Origin().Address)
	s.start()
	s.serveNewcomer()
	for _, client := range []string{"127.100.0.1", "127.200.0.6", "127.0.0.1"} {
		s.checkClosed(visit{URL: "http://web.test", From: client})
	}
	s.WaitForProblem("default/web", "allow")
}
