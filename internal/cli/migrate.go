package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/client"
	"github.com/haproxynomad/haproxy-nomad/internal/daemon"
	"github.com/haproxynomad/haproxy-nomad/internal/migrate"
	"github.com/haproxynomad/haproxy-nomad/internal/sourceclient"
)

// Migrate prints the config that takes over from a Traefik with these files. It reads the first source, and changes nothing.
func Migrate(ctx context.Context, setup daemon.Setup, files []string, out io.Writer) error {
	_, sources, err := setup.Sources()
	if err != nil || len(sources) == 0 {
		return cmp.Or(err, errors.New("the config file has no source"))
	}
	source := sources[0].WithDefaults()
	api, err := sourceclient.New(source)
	if err != nil {
		return err
	}
	defer api.Close()
	ids, index, err := api.Services(ctx, source.Namespace, client.Blocking{})
	if err != nil || index == 0 {
		return fmt.Errorf("reading Nomad's services: %w", cmp.Or(err, errors.New(policyFix)))
	}
	slices.SortFunc(ids, func(a, b client.ServiceID) int { return strings.Compare(a.String(), b.String()) })
	services := make([]migrate.Service, len(ids))
	for i, id := range ids {
		registrations, _, err := api.Service(ctx, id, client.Blocking{})
		if err != nil {
			return fmt.Errorf("reading %s: %w", id, err)
		}
		var tags [][]string
		for _, r := range registrations {
			tags = append(tags, r.Tags)
		}
		slices.SortFunc(tags, slices.Compare)
		services[i] = migrate.Service{ServiceID: id, Tags: slices.CompactFunc(tags, slices.Equal)}
	}
	report, err := migrate.Report(source, services, files)
	if err == nil {
		_, err = io.WriteString(out, report)
	}
	return err
}
