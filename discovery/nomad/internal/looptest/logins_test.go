package looptest

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/haproxynomad/haproxy-nomad/internal/testing/rig"
	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

// Hashes with bcrypt cost 10, of the passwords "secret" and "changed".
const (
	secretHash  = "$2a$10$fUNG0sWAW3i2eINVYaIL.eVL3ORCa4eTjn55NEZD23Db8mcS57Kk."
	changedHash = "$2a$10$lsWRXqjV5o/IIE0eWNUFB.u8k0zLtwls15Gi60Xx/CM/tn8rdV8LG"
)

// loginAs gives the header that logs in.
func loginAs(user, password string) []string {
	return rig.Headers("Authorization: Basic " + base64.StdEncoding.EncodeToString([]byte(user+":"+password)))
}

// writeUsers writes staff.users beside the config file. A running loop reads it with the next config.
func (s *stack) writeUsers(lines ...string) {
	testbed.WriteFile(s, filepath.Join(s.HAProxy.Dir, "staff.users"), strings.Join(lines, "\n")+"\n")
}

// workerTicks is the CPU time that the worker has used, in hundredths of a second. Other processes don't add to it.
func (s *stack) workerTicks() (ticks int) {
	const userTime, systemTime = 11, 12
	_, stat, _ := strings.Cut(testbed.ReadFile(s, "/proc/"+s.HAProxy.Worker()+"/stat"), ") ")
	for _, field := range strings.Fields(stat)[userTime : systemTime+1] {
		n, err := strconv.Atoi(field)
		testbed.Must(s, err)
		ticks += n
	}
	return ticks
}

// staffLogins gives, for each dialect, a function that puts web.test behind a login with some users.
func staffLogins() map[string]func(s *stack, app string, users ...string) {
	return map[string]func(*stack, string, ...string){
		"policy": func(s *stack, app string, users ...string) {
			s.writeUsers(users...)
			s.configurePolicies("staff: {basic_auth: {users_file: staff.users}}")
			s.register("default", rig.Tagged("web", "domain=web.test", "policies=staff"), app)
		},
		"middleware": func(s *stack, app string, users ...string) {
			s.configurePolicies()
			s.register("default", withMiddlewares("web", "staff", "m.staff.basicauth.users="+strings.Join(users, ",")), app)
		},
	}
}

func TestALoginThatHasPassedIsNotHashedAgain(t *testing.T) {
	t.Parallel()
	for dialect, setUsers := range staffLogins() {
		t.Run(dialect, func(t *testing.T) {
			s := newRoutingStack(t)
			setUsers(s, s.Origin().Address, "ann:"+secretHash)
			s.start()
			ann := visit{URL: "http://web.test", Sends: loginAs("ann", "secret"), Status: 200}
			s.Await(ann)
			s.waitUntilReady()
			s.Check(ann)

			// One hash takes about 6 ticks, and a request without one a small part of a tick.
			const logins, bound = 50, 75
			before := s.workerTicks()
			for range logins {
				s.Check(ann)
			}
			if used := s.workerTicks() - before; used > bound {
				t.Errorf("%d logins took %d ticks of CPU time, want at most %d", logins, used, bound)
			}
		})
	}
}

func TestALoginThatHasPassedEndsWithItsUserOrItsHash(t *testing.T) {
	t.Parallel()
	for dialect, setUsers := range staffLogins() {
		t.Run(dialect, func(t *testing.T) {
			s := newRoutingStack(t)
			app := s.Origin().Address
			as := func(user, password string, status int) visit {
				return visit{URL: "http://web.test", Sends: loginAs(user, password), Status: status}
			}
			setUsers(s, app, "ann:"+secretHash, "bob:"+secretHash, "carol:"+secretHash)
			s.start()
			s.Await(as("ann", "secret", 200), as("bob", "secret", 200), as("carol", "secret", 200))
			// From now on, a reload keeps whatever HAProxy remembers in a table.
			s.HAProxy.WaitForPeers()

			setUsers(s, app, "ann:"+secretHash, "carol:"+secretHash)
			s.Await(as("bob", "secret", 401), as("ann", "secret", 200))
			setUsers(s, app, "ann:"+changedHash, "carol:"+secretHash)
			s.Await(as("ann", "secret", 401))
			s.awaitFromNewClients(as("ann", "changed", 200))
			s.WaitForOneWorker()
			s.Check(as("ann", "secret", 401), as("bob", "secret", 401), as("carol", "secret", 200))
		})
	}
}

func TestALoginThatHasPassedOpensNoOtherLogin(t *testing.T) {
	s := newRoutingStack(t)
	s.configurePolicies()
	app := s.Origin().Address
	s.register("default", withMiddlewares("web", "staff", "m.staff.basicauth.users=ann:"+secretHash), app)
	s.register("other", withMiddlewares("vault", "staff", "m.staff.basicauth.users=ann:"+changedHash), app)
	s.start()
	s.Await(visit{URL: "http://web.test", Sends: loginAs("ann", "secret"), Status: 200}, visit{URL: "http://vault.test", Sends: loginAs("ann", "changed"), Status: 200})
	s.Check(
		visit{URL: "http://vault.test", Sends: loginAs("ann", "secret"), Status: 401},
		visit{URL: "http://web.test", Sends: loginAs("ann", "changed"), Status: 401},
		visit{URL: "http://web.test", Status: 401},
	)
}

func TestWrongGuessesAreSlowedDownForOneUserAndClient(t *testing.T) {
	t.Parallel()
	for dialect, setUsers := range staffLogins() {
		t.Run(dialect, func(t *testing.T) {
			const guesser, other = "127.0.0.20", "127.0.0.21"
			s := newRoutingStack(t)
			as := func(from, user, password string, status int) visit {
				return visit{URL: "http://web.test", From: from, Sends: loginAs(user, password), Status: status}
			}
			setUsers(s, s.Origin().Address, "ann:"+secretHash, "bob:"+secretHash, "carol:"+secretHash)
			s.start()
			s.Await(as(guesser, "ann", "secret", 200))
			s.waitUntilReady()
			s.Check(as(guesser, "ann", "secret", 200))

			// The limit is about 10. On a busy machine, some guesses may be forgotten meanwhile.
			const fewest, most = 5, 40
			guessUntilRefused := func(user string) {
				for guess := range most {
					got := s.Try(as(guesser, user, fmt.Sprint("guess-", guess), 0))
					if got.Status == http.StatusTooManyRequests && guess >= fewest {
						return
					}
					if got.Status != http.StatusUnauthorized {
						t.Fatalf("guess %d for %s got %v", guess+1, user, got)
					}
				}
				t.Fatalf("none of %d wrong guesses for %s got 429", most, user)
			}
			guessUntilRefused("ann")
			s.Check(as(guesser, "ann", "secret", 200), as(other, "ann", "wrong", 401))
			guessUntilRefused("bob")
			s.Check(as(other, "bob", "secret", 200), as(guesser, "carol", "secret", 200))
		})
	}
}
