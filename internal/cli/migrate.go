package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/haproxynomad/haproxy-nomad/configuration"
	"github.com/haproxynomad/haproxy-nomad/internal/daemon"
	"github.com/haproxynomad/haproxy-nomad/internal/migrate"
)

// Migrate prints the config that takes over from a Traefik, given that Traefik's files, the URL of its API, or both or neither.
// It reads the cluster of the first source, and changes nothing.
func Migrate(ctx context.Context, setup daemon.Setup, files []string, traefikAPI string, out io.Writer) error {
	_, sources, err := setup.Sources()
	if err != nil || len(sources) == 0 {
		return cmp.Or(err, errors.New("the config file has no source"))
	}
	consul, err := configuration.ConsulFromEnvironment(os.Getenv)
	if err != nil {
		return err
	}
	traefik, err := migrate.ReadTraefik(ctx, files, traefikAPI)
	if err != nil {
		return err
	}
	cluster, err := migrate.ReadCluster(ctx, traefik, sources[0].WithDefaults(), *consul, os.Getenv("CONSUL_HTTP_ADDR") != "")
	if errors.Is(err, migrate.ErrNoRights) {
		return fmt.Errorf("%w: %s", err, policyFix)
	}
	if err != nil {
		return err
	}
	report, err := migrate.Report(traefik, cluster)
	if err == nil {
		_, err = io.WriteString(out, report)
	}
	return err
}
