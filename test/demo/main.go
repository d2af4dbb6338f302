// Command demo shows the daemon between a real Nomad and HAProxy, all on
// loopback. `make demo` runs it from the top of the checkout.
package main

import (
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

const (
	daemon = "bin/haproxy-nomad"
	domain = "shop.example.com"
)

func main() { testbed.Main(demo) }

func demo(t testbed.T) {
	fmt.Println("Starting Nomad, and the job examples/shop.nomad.hcl with 2 instances.")
	nomad := testbed.StartNomad(t, testbed.NomadOptions{})
	app, err := filepath.Abs("bin/app")
	testbed.Must(t, err)
	nomad.CLI("job", "run", "-detach", "-var", "app="+app, "examples/shop.nomad.hcl")

	haproxy, entrance := testbed.NewHAProxy(t), testbed.Loopback(testbed.Port(t))
	command := func(args ...string) *exec.Cmd {
		fmt.Println("\n$ haproxy-nomad", strings.Join(args, " "))
		cmd := exec.Command(daemon, args...)
		cmd.Env = testbed.Environment("NOMAD_ADDR="+nomad.Address, "HAPROXY_NOMAD_STATE_DIR="+haproxy.Dir,
			"HAPROXY_NOMAD_PORT="+strconv.Itoa(testbed.Port(t)), "HAPROXY_NOMAD_HAPROXY_BIN="+haproxy.Binary)
		return cmd
	}
	testbed.Start(t, command("run", "--start-haproxy", "--http-bind", entrance))
	showBalance(t, entrance, 2)
	worker := haproxy.Worker()

	for _, count := range []int{5, 3} {
		fmt.Println("\n$ nomad job scale shop", count)
		testbed.Eventually(t, "the last deployment is over", func() error {
			return nomad.Try(http.MethodPost, "/v1/job/shop/scale", map[string]any{"Count": count, "Target": map[string]string{"Group": "shop"}}, nil)
		})
		showBalance(t, entrance, count)
	}
	if now := haproxy.Worker(); now != worker {
		t.Fatalf("HAProxy was reloaded: worker %s, then %s", worker, now)
	}
	fmt.Printf("\nNo reload: HAProxy's worker was process %s before the scaling, and still is.\n", worker)

	status := command("status", "shop")
	status.Stdout, status.Stderr = os.Stdout, os.Stderr
	testbed.Must(t, status.Run())
	fmt.Println("\nCleaning up.")
}

// showBalance waits until so many instances answer, and prints who does.
func showBalance(t testbed.T, entrance string, instances int) {
	const requests = 30
	answers := map[string]int{}
	testbed.Eventually(t, fmt.Sprintf("%d instances answer", instances), func() error {
		clear(answers)
		for range requests {
			answer, err := get(entrance)
			if err != nil {
				return err
			}
			answers[answer]++
		}
		if len(answers) != instances {
			return fmt.Errorf("the answers: %v", answers)
		}
		return nil
	})
	fmt.Printf("%d requests for %s to %s:\n", requests, domain, entrance)
	for _, answer := range slices.Sorted(maps.Keys(answers)) {
		fmt.Printf("  %-20s %2d %s\n", answer, answers[answer], strings.Repeat("#", answers[answer]))
	}
}

func get(entrance string) (string, error) {
	request, err := http.NewRequest(http.MethodGet, "http://"+entrance, nil)
	if err != nil {
		return "", err
	}
	request.Host, request.Close = domain, true
	reply, err := http.DefaultClient.Do(request)
	if err != nil {
		return "", err
	}
	defer reply.Body.Close()
	if reply.StatusCode != http.StatusOK {
		return "", fmt.Errorf("HAProxy answered %s", reply.Status)
	}
	body, err := io.ReadAll(reply.Body)
	return string(body), err
}
