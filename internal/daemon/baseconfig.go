package daemon

import (
	"os"
	"path/filepath"

	"github.com/haproxynomad/haproxy-nomad/internal/accesslog"
	"github.com/haproxynomad/haproxy-nomad/internal/atomicfile"
	"github.com/haproxynomad/haproxy-nomad/internal/convention"
)

// textLogFormat is modelled on HAProxy's own log format for HTTP. It includes the server's address, by which a request can be
// matched to an allocation in the daemon's log.
const textLogFormat = `"%ci:%cp [%tr] %ft %b/%s %si:%sp %TR/%Tw/%Tc/%Tr/%Ta %ST %B %tsc %[var(txn.nomad_host)] %{+Q}r %[var(txn.nomad_id),json(utf8s)]"`

func (s *Setup) logsJSON() bool { return s.AccessLog && s.AccessLogFormat == "json" }

func metricsSocket(configFile string) string {
	return filepath.Join(filepath.Dir(configFile), "metrics.sock")
}

// writeBaseConfig writes the built-in config to path. It leaves a file with the same content alone, since a daemon that takes
// over a running HAProxy goes by the file's time.
func (s *Setup) writeBaseConfig(path string) error {
	var global, logging, metrics string
	for _, line := range []string{
		convention.MaxOldWorkers, convention.MaxOldWorkerAge, convention.QuickReloads,
		convention.LargeBuffers, convention.RoomForHeaders, convention.ManyHeaders,
		".if version_before(3.1)", convention.WideUploadWindow, ".endif",
	} {
		global += "  " + line + "\n"
	}
	if os.Geteuid() == 0 {
		global += "  uid 65534\n  gid 65534\n"
	}
	// The stats socket makes sure that HAProxy has a listener. With none to hand over, it logs an alert at its first reload.
	if socket := filepath.Join(filepath.Dir(path), "stats.sock"); convention.CheckPath(socket) == nil {
		global += "  stats socket unix@" + socket + " mode 600 level admin\n"
		metrics = `
.if feature(PROMEX)
frontend metrics
  bind unix@` + metricsSocket(path) + ` mode 600
  option dontlog-normal
  http-request use-service prometheus-exporter
.endif
`
	}
	if s.logsJSON() {
		// The daemon reads these lines from HAProxy's standard error, and turns them into JSON that names the allocation.
		logging = "  log stderr len 4000 format raw local0 info\n  option dontlognull\n  log-format \"" + accesslog.Format + "\"\n"
	} else if s.AccessLog {
		logging = "  log stdout format raw local0 info\n  option dontlognull\n  log-format " + textLogFormat + "\n"
	}
	text := `# Written by haproxy-nomad --start-haproxy at each start. To change it, pass a copy with -c.
global
` + global + `  ssl-default-bind-options ssl-min-ver TLSv1.2
  ssl-default-bind-ciphers ECDHE+AESGCM:ECDHE+CHACHA20

defaults
  mode http
  option abortonclose
` + logging + `  timeout connect 5s
  timeout client 60s
  timeout server 1h
  timeout queue 30s
  timeout http-request 10s
  timeout http-keep-alive 30s
  timeout tunnel 1h
` + metrics
	// A file that can't be read counts as changed.
	if before, _ := os.ReadFile(path); string(before) == text {
		return nil
	}
	return atomicfile.Write(path, []byte(text), 0o644)
}
