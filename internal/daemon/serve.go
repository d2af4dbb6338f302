package daemon

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	stdlog "log"
	"net"
	"net/http"
	"net/http/httputil"
	"net/http/pprof"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/haproxynomad/haproxy-nomad/api"
	"github.com/haproxynomad/haproxy-nomad/internal/operator"
)

const statusSocketName = "status.sock"

// StatusSocket is where the daemon answers the status command.
func (s *Setup) StatusSocket() string { return filepath.Join(s.StateDir, statusSocketName) }

// RESTAddress is where the REST API listens.
func (s *Setup) RESTAddress() string {
	return net.JoinHostPort(s.Host, strconv.Itoa(int(s.Port)))
}

// serve starts the REST API, the listener of --metrics-bind, and a second copy of the API on the private status socket. That
// copy needs no login, and can only read, release routes and renew certificates.
func serve(s Setup, provider *drainable, metrics http.Handler, log *logrus.Entry) (stop func(), err error) {
	listener, err := s.ListenREST()
	if err != nil {
		return nil, fmt.Errorf("the REST API: %w", err)
	}
	var open net.Listener
	if s.MetricsBind != "" {
		if open, err = net.Listen("tcp", s.MetricsBind); err != nil {
			listener.Close()
			return nil, fmt.Errorf("--metrics-bind: %w", err)
		}
	}
	errorLog := log.WriterLevel(logrus.DebugLevel)
	var servers []*http.Server
	start := func(listener net.Listener, handler http.Handler) {
		server := &http.Server{
			Handler: handler, ErrorLog: stdlog.New(errorLog, "", 0), MaxHeaderBytes: 64 << 10,
			ReadHeaderTimeout: 5 * time.Second, ReadTimeout: 15 * time.Second, WriteTimeout: time.Minute, IdleTimeout: 2 * time.Minute,
		}
		servers = append(servers, server)
		go func() {
			if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
				log.WithError(err).Error("the REST API has stopped")
			}
		}()
	}
	if open != nil {
		start(open, s.metricsRoutes(metrics, stdlog.New(errorLog, "", 0)))
	}
	users := newUsers(s.UserlistFile, s.Userlist, log)
	start(listener, api.New(api.Options{Provider: provider, Authenticate: users.authenticate, FilesDir: s.FilesDir, Metrics: metrics, Explain: provider.Explain, Logger: log}))

	if local, err := listenPrivately(s.StatusSocket()); err != nil {
		log.WithError(err).Warn("`haproxy-nomad status` will need --user and --password")
	} else {
		private := http.NewServeMux()
		private.Handle("GET /", api.New(api.Options{Provider: provider, SkipAuth: true, Metrics: metrics, Explain: provider.Explain, Logger: log}))
		private.HandleFunc("POST /release", func(w http.ResponseWriter, r *http.Request) {
			if err := provider.Release(r.Context(), r.FormValue("route")); err != nil {
				http.Error(w, err.Error(), http.StatusConflict)
			}
		})
		private.HandleFunc("POST /renew", renewHandler(provider.Instance))
		if s.Pprof {
			private.HandleFunc("GET /debug/pprof/", pprof.Index)
			private.HandleFunc("GET /debug/pprof/profile", pprof.Profile)
			private.HandleFunc("GET /debug/pprof/trace", pprof.Trace)
		}
		start(local, private)
	}
	return func() {
		ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
		defer cancel()
		for _, server := range servers {
			if server.Shutdown(ctx) != nil {
				server.Close()
			}
		}
		errorLog.Close()
	}, nil
}

// renewPatience is how long a request to renew waits for its order. It is shorter than the renew command's own timeout, so that
// the command gets an answer.
const renewPatience = 25 * time.Second

func renewHandler(provider *operator.Instance) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		// The server's own deadline would end the request's context sooner.
		_ = http.NewResponseController(w).SetReadDeadline(time.Time{})
		ctx, cancel := context.WithTimeout(r.Context(), renewPatience)
		defer cancel()
		result, err := provider.Renew(ctx, r.FormValue("host"))
		if err != nil {
			http.Error(w, err.Error(), http.StatusConflict)
			return
		}
		fmt.Fprintln(w, result)
	}
}

func (s *Setup) metricsRoutes(own http.Handler, errorLog *stdlog.Logger) http.Handler {
	routes := http.NewServeMux()
	routes.Handle("GET /metrics", own)
	if s.builtIn {
		routes.Handle("GET /metrics/haproxy", &httputil.ReverseProxy{
			Rewrite: func(r *httputil.ProxyRequest) { r.Out.URL.Scheme, r.Out.URL.Host = "http", "haproxy" }, ErrorLog: errorLog,
			Transport: &http.Transport{DisableKeepAlives: true, DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
				return new(net.Dialer).DialContext(ctx, "unix", metricsSocket(s.ConfigFile))
			}},
		})
	}
	return routes
}

// ListenREST opens the REST API's port.
func (s *Setup) ListenREST() (net.Listener, error) {
	if s.TLSCertificate == "" {
		return net.Listen("tcp", s.RESTAddress())
	}
	if _, err := s.restCertificate(nil); err != nil {
		return nil, err
	}
	return tls.Listen("tcp", s.RESTAddress(), &tls.Config{GetCertificate: s.restCertificate, MinVersion: tls.VersionTLS12})
}

// restCertificate reads the REST API's certificate from disk. It is called for each connection, so that a renewed certificate
// needs no restart.
func (s *Setup) restCertificate(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	pair, err := tls.LoadX509KeyPair(s.TLSCertificate, cmp.Or(s.TLSKey, s.TLSCertificate))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", s.TLSCertificate, err)
	}
	return &pair, nil
}

// listenPrivately listens on a Unix socket that only our user may open. It first removes any socket that a crash has left,
// which is safe because we hold the lock on the state folder.
func listenPrivately(path string) (net.Listener, error) {
	_ = os.Remove(path)
	listener, err := net.Listen("unix", path)
	if err != nil {
		return nil, err
	}
	if err := os.Chmod(path, 0o600); err != nil {
		listener.Close()
		return nil, err
	}
	return listener, nil
}
