package dataplane

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/haproxytech/client-native/v5/misc"
	"github.com/haproxytech/client-native/v5/models"

	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

var severe = regexp.MustCompile(`^\[[0-3]\]:`)

// command runs a command on the stats socket. Only a severe reply is an error.
func (f *fake) command(words ...string) (string, error) {
	line := strings.Join(words, " ")
	socket := testbed.HAProxy{MasterSocket: f.haproxy.StatsSocket()}
	reply, err := socket.Master("set severity-output number;" + line)
	if reply = strings.TrimSpace(reply); severe.MatchString(reply) {
		err = errors.New(reply)
	}
	if err != nil {
		return "", fmt.Errorf("%w [%s]", err, line)
	}
	return reply, nil
}

func (f *fake) set(backend, server string, words ...string) error {
	_, err := f.command(append([]string{"set server", backend + "/" + server}, words...)...)
	return err
}

// moveServer sets an address and waits until it shows, as HAProxy 3 sets it after it answers.
func (f *fake) moveServer(ctx context.Context, backend, name, address string, port int64) error {
	err := f.set(backend, name, "addr", address, "port", fmt.Sprint(port))
	for err == nil {
		var is fakeServer
		if is, err = f.server(backend, name); err == nil && is.Address == address && *is.Port == port {
			return nil
		}
		err = cmp.Or(err, ctx.Err())
	}
	return err
}

func (f *fake) runActions(header string) (err error) {
	for action := range strings.SplitSeq(header, ";") {
		switch w := strings.Split(action, " "); w[0] {
		case "SetServerAddr":
			err = f.set(w[1], w[2], "addr", w[3], "port", w[4])
		case "SetServerState":
			err = f.set(w[1], w[2], "state", w[3])
		case "SetServerWeight":
			err = f.set(w[1], w[2], "weight", w[3])
		case "SetServerCheckPort":
			if err = errors.New("bad request"); w[3] != "0" {
				err = f.set(w[1], w[2], "check-port", w[3])
			}
		}
		if err != nil {
			return fmt.Errorf("cannot execute %s: %w", strings.Fields(action)[0], err)
		}
	}
	return nil
}

func (f *fake) serveRuntime() {
	f.handle("GET", f.getInfo, "runtime/info")
	f.handle("GET", f.getStats, "stats/native")
	f.handle("GET", func(w http.ResponseWriter, r *http.Request) error {
		servers, err := f.servers(parameter(r, "backend"))
		if err != nil {
			return err
		}
		return answer(w, http.StatusOK, servers)
	}, "runtime/servers", "runtime/backends/{backend}/servers")
	f.handle("POST", f.addServer, "runtime/servers", "runtime/backends/{backend}/servers")
	f.handle("PUT", f.putServer, "runtime/servers/{name}", "runtime/backends/{backend}/servers/{name}")
}

func number(text string) *int64 {
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil {
		return nil
	}
	return &n
}

func (f *fake) getInfo(w http.ResponseWriter, _ *http.Request) error {
	reply, err := f.command("show info")
	if err != nil {
		return answerForProcess(f, w, http.StatusOK, models.ProcessInfo{Error: err.Error()})
	}
	fields := map[string]string{}
	for line := range strings.SplitSeq(reply, "\n") {
		key, value, _ := strings.Cut(line, ": ")
		fields[key] = value
	}
	info := &models.ProcessInfoItem{Pid: number(fields["Pid"]), Uptime: number(fields["Uptime_sec"])}
	return answerForProcess(f, w, http.StatusOK, models.ProcessInfo{Info: info})
}

func (f *fake) getStats(w http.ResponseWriter, r *http.Request) error {
	reply, err := f.command("show stat")
	if err != nil {
		return answerForProcess(f, w, http.StatusInternalServerError, models.NativeStatsCollection{Error: err.Error()})
	}
	lines := strings.Split(reply, "\n")
	columns := strings.Split(lines[0], ",")
	var all models.NativeStatsCollection
	for _, line := range lines[1:] {
		fields := strings.Split(line, ",")
		field := func(name string) string { return fields[slices.Index(columns, name)] }
		stat := &models.NativeStat{Name: fields[0], Type: strings.ToLower(fields[1]), Stats: &models.NativeStatStats{
			Addr: field("addr"), Status: field("status"), Weight: number(field("weight")),
			Throttle: number(field("throttle")), Scur: number(field("scur")), Qcur: number(field("qcur")), Chkfail: number(field("chkfail")),
			Hrsp2xx: number(field("hrsp_2xx")), Hrsp5xx: number(field("hrsp_5xx")),
		}}
		if field("type") == "2" {
			stat.Type, stat.BackendName, stat.Name = "server", fields[0], fields[1]
		}
		if parent := parameter(r, "parent"); parameter(r, "type") != "server" || parent == stat.BackendName {
			all.Stats = append(all.Stats, stat)
		}
	}
	return answerForProcess(f, w, http.StatusOK, all)
}

type fakeServer struct {
	Name      string `json:"name"`
	Address   string `json:"address"`
	Port      *int64 `json:"port"`
	Admin     string `json:"admin_state"`
	Health    string `json:"operational_state"`
	Weight    *int64 `json:"weight,omitempty"`
	CheckPort *int64 `json:"check_port,omitempty"`
}

func (f *fake) servers(backend string) (servers []fakeServer, err error) {
	reply, err := f.command("show servers state", backend)
	for line := range strings.Lines(reply) {
		w := strings.Fields(line)
		if len(w) < 22 || w[0] == "#" {
			continue
		}
		server := fakeServer{Name: w[3], Address: w[4], Port: number(w[18]), Health: "up"}
		// It reads the decimal flags as hexadecimal, in v2 and v3 alike.
		server.Admin, _ = misc.GetServerAdminState(w[6])
		if w[5] == "0" {
			server.Health = "down"
		}
		if f.dialect == v3 {
			server.Weight, server.CheckPort = number(w[7]), number(w[21])
		}
		servers = append(servers, server)
	}
	return servers, err
}

func (f *fake) server(backend, name string) (fakeServer, error) {
	servers, _ := f.servers(backend)
	if i := slices.IndexFunc(servers, func(s fakeServer) bool { return s.Name == name }); i >= 0 {
		return servers[i], nil
	}
	return fakeServer{}, fmt.Errorf("no data for %s/%s: not found", backend, name)
}

// addServer passes on only one option, as version 2 does. No version starts the server's check.
func (f *fake) addServer(w http.ResponseWriter, r *http.Request) error {
	server, err := decode[models.RuntimeAddServer](r)
	if err != nil {
		return err
	}
	option := "enabled"
	if server.Check == "enabled" {
		option = "check"
	} else if server.Maintenance == "enabled" {
		option = "disabled"
	}
	reply, err := f.command("add server", parameter(r, "backend")+"/"+server.Name, fmt.Sprintf("%s:%d", server.Address, *server.Port), option)
	switch {
	case strings.Contains(fmt.Sprint(reply, err), "Already exists"):
		return failure{http.StatusConflict, fmt.Sprint(reply, err)}
	case err != nil:
		return err
	}
	return answer(w, http.StatusCreated, server)
}

func (f *fake) putServer(w http.ResponseWriter, r *http.Request) error {
	backend, name := parameter(r, "backend"), r.PathValue("name")
	want, err := decode[fakeServer](r)
	if err != nil {
		return err
	}
	is, err := f.server(backend, name)
	setIf := func(needed bool, words ...string) {
		if needed && err == nil {
			err = f.set(backend, name, words...)
		}
	}
	setIf(want.Health != "" && want.Health != is.Health, "health", want.Health)
	setIf(want.Admin != "" && want.Admin != is.Admin, "state", want.Admin)
	if is.Weight != nil && want.Weight != nil {
		setIf(*want.Weight != *is.Weight, "weight", fmt.Sprint(*want.Weight))
	}
	if f.dialect == v3 && want.Address != "" && err == nil {
		// With a late address the target would fall back on a write of the file, and the tests count those.
		err = f.moveServer(r.Context(), backend, name, want.Address, *want.Port)
	}
	if err == nil {
		is, err = f.server(backend, name)
	}
	if err != nil {
		return err
	}
	return answer(w, http.StatusOK, is)
}
