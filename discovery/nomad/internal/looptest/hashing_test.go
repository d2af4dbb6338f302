package looptest

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/haproxynomad/haproxy-nomad/configuration"
)

// costlyUsers lists ann, whose password is "secret", and further users with hashes of the same cost that all differ.
func costlyUsers(first, count int) string {
	users := []string{"ann:" + secretHash}
	for i := first + 1; i < first+count; i++ {
		users = append(users, fmt.Sprintf("user%d:%s", i, otherHash(i)))
	}
	return strings.Join(users, ",")
}

// otherHash gives a well-formed hash of cost 10 with a salt of its own. Its password is not known.
func otherHash(i int) string { return fmt.Sprintf("%s%04d%s", secretHash[:7], i, secretHash[11:]) }

func annAt(host string, status int) visit {
	return visit{URL: "http://" + host, Sends: loginAs("ann", "secret"), Status: status}
}

func TestALoginThatIsListedManyTimesIsHashedOnce(t *testing.T) {
	s := newRoutingStack(t)
	s.configurePolicies()
	s.register("default", withMiddlewares("web", "staff"+strings.Repeat(",staff", 31), "m.staff.basicauth.users=ann:"+secretHash), s.Origin().Address)
	s.start()
	s.Await(visit{URL: "http://web.test", Status: 401})
	s.waitUntilReady()
	sameWorker, before := s.NoReload(), s.workerTicks()
	if got := s.Try(annAt("web.test", 200)); got.Status != http.StatusOK {
		t.Fatalf("the login got %v", got)
	}
	sameWorker()
	// One hash takes about 6 ticks.
	if used := s.workerTicks() - before; used > 60 {
		t.Errorf("one login took %d ticks of CPU time", used)
	}
}

func TestARouterWithManyCostlyLoginsIsRefused(t *testing.T) {
	s := newRoutingStack(t)
	s.configurePolicies()
	var names, tags []string
	for i := range 9 {
		names = append(names, fmt.Sprint("login", i))
		tags = append(tags, fmt.Sprintf("m.login%d.basicauth.users=ann:%s", i, otherHash(i)))
	}
	s.register("default", withMiddlewares("web", strings.Join(names, ","), tags...), s.Origin().Address)
	s.start()
	s.serveNewcomer()
	s.Await(visit{URL: "http://web.test", Status: 404})
	s.WaitForProblem("default/web")
	s.Check(annAt("web.test", 404))
}

func TestAUsersFileWithTooCostlyAHashIsRefused(t *testing.T) {
	s := prepareStack(t)
	s.configurePolicies("staff: {basic_auth: {users_file: staff.users}}")
	for cost, refused := range map[string]bool{"13": false, "14": true, "15": true, "31": true} {
		s.writeUsers("ann:"+secretHash, "carol:"+strings.Replace(secretHash, "$10$", "$"+cost+"$", 1))
		file, err := configuration.Load(s.configFile)
		if err == nil {
			_, err = s.ingressOf(file).Check()
		}
		if (err != nil) != refused || refused && !strings.Contains(err.Error(), "carol") {
			t.Errorf("cost %s gives the error %v; want one that names carol: %t", cost, err, refused)
		}
	}
}

// newLoginStack serves a login at working.test. Its service sorts after the others, so only its age can favour it.
func newLoginStack(t *testing.T) (s *stack, app string) {
	s = newRoutingStack(t)
	s.configurePolicies()
	app = s.Origin().Address
	s.registerLogin("default", "working", costlyUsers(0, 1), app)
	s.start()
	s.Await(annAt("working.test", 200))
	return s, app
}

func (s *stack) registerLogin(namespace, name, users, app string) {
	s.register(namespace, withMiddlewares(name, name, "m."+name+".basicauth.users="+users), app)
}

func TestAJobWithHundredsOfCostlyUsersStopsNoOtherService(t *testing.T) {
	s, app := newLoginStack(t)
	s.registerLogin("default", "crowd", costlyUsers(0, 300), app)
	s.WaitForProblem("default/crowd", "hash")
	s.serveNewcomer()
	s.checkClosed(annAt("crowd.test", 0))
	s.Check(annAt("working.test", 200))
}

// A namespace has 2 s, which is 31 hashes of cost 10.
func TestTheLoginsOfANamespaceShareOneBudget(t *testing.T) {
	s, app := newLoginStack(t)
	s.registerLogin("default", "second", costlyUsers(100, 2), app)
	s.Await(annAt("second.test", 200))

	// These 29 would fit by themselves.
	s.registerLogin("default", "late", costlyUsers(200, 29), app)
	s.WaitForProblem("default/late", "hash")
	s.serveNewcomer()
	// They come last, since HAProxy hashes them at each validation and reload.
	s.registerLogin("other", "elsewhere", costlyUsers(300, 29), app)
	s.Await(annAt("elsewhere.test", 200))
	s.checkClosed(annAt("late.test", 0))
	s.Check(annAt("working.test", 200), annAt("second.test", 200))
}
