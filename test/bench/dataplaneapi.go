package main

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

func startDataPlaneAPI(a arena, entry entryName) {
	h := testbed.NewHAProxy(a)
	config := strings.Replace(baseConfig, "global\n", "global\n"+testbed.StatsSocketLine(h), 1)
	testbed.WriteFile(a, h.ConfigFile, config+"frontend own\n  bind "+testbed.Loopback(testbed.Port(a))+"\n")
	h.Start(h.ConfigFile)
	settings := fmt.Sprintf("service_discovery: {nomads: [{name: nomad, address: %q}]}\nhaproxy_nomad: {http_bind: %q}\n", a.nomad.Address, a.entrance)
	if entry == embedded {
		testbed.StartDataPlaneAPI(a, h, testbed.DataPlaneOptions{Program: a.EmbeddedHost, Config: settings, Socket: h.MasterSocket})
		return
	}
	api, file := testbed.StartDataPlaneAPI(a, h, testbed.DataPlaneOptions{Program: a.DataPlaneAPI}), filepath.Join(h.Dir, "haproxy-nomad.yaml")
	testbed.WriteFile(a, file, settings)
	cmd := exec.Command(a.Daemon, append(api.DaemonFlags(), "run", "-f", file, "--state-dir", testbed.Dir(a), "--port", strconv.Itoa(testbed.Port(a)))...)
	cmd.Env = testbed.Environment()
	testbed.Start(a, cmd)
}
