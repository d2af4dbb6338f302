package cli

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"os"

	"github.com/haproxynomad/haproxy-nomad/configuration"
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad"
	"github.com/haproxynomad/haproxy-nomad/internal/daemon"
	"github.com/haproxynomad/haproxy-nomad/internal/sourceclient"
	"github.com/haproxynomad/haproxy-nomad/models"
)

const maxJobSize = 16 << 20

// Lint prints the problems of some job files, and fails if any job has an error. With a config file, it uses the settings of
// the first source there, if it has one.
func Lint(ctx context.Context, setup daemon.Setup, files []string, out io.Writer) error {
	_, sources, err := setup.Sources()
	if err == nil && len(sources) == 0 {
		// A team's copy of the operator's file may hold only entrypoints and policies.
		sources = make([]models.Nomad, 1)
		sources[0], err = configuration.FromEnvironment(os.Getenv)
		sources[0].TraefikTags, sources[0].Namespace = true, "*"
	}
	if err != nil {
		return err
	}
	source := sources[0].WithDefaults()
	var ingress *nomad.Ingress
	if setup.File == "" {
		source.TraefikTags, source.Namespace = true, "*"
	} else {
		ingress = new(setup.Ingress())
		// Any folder will do, since lint reads no certificate.
		ingress.CertDir = cmp.Or(ingress.CertDir, "/certs")
	}
	var result error
	for _, path := range files {
		job, err := readJob(ctx, path, sources[0].WithDefaults())
		var problems []models.Problem
		if err == nil {
			problems, err = nomad.Lint(job, source, ingress)
		}
		if err != nil {
			fmt.Fprintf(out, "%s: error: %v\n", path, err)
			result = ErrReported
		} else if len(problems) == 0 {
			fmt.Fprintf(out, "%s: ok\n", path)
		}
		for _, p := range problems {
			if fmt.Fprintf(out, "%s: %s: %s/%s: %s\n", path, p.Severity, p.Namespace, p.Service, p.Message); p.Severity == models.SeverityError {
				result = ErrReported
			}
		}
	}
	return result
}

// readJob returns the job in a file as JSON. It sends HCL to Nomad to be parsed, since no other parser would read it exactly as
// Nomad does.
func readJob(ctx context.Context, path string, source models.Nomad) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxJobSize+1))
	data = bytes.TrimSpace(bytes.TrimPrefix(data, []byte("\ufeff")))
	switch {
	case err != nil:
		return nil, err
	case len(data) == 0 || len(data) > maxJobSize:
		return nil, fmt.Errorf("it is empty, or larger than %d MiB", maxJobSize>>20)
	case data[0] == '{':
		return data, nil
	}
	api, err := sourceclient.New(source)
	if err != nil {
		return nil, err
	}
	defer api.Close()
	job, err := api.ParseJob(ctx, source.Namespace, string(data)+"\n")
	if err != nil {
		return nil, fmt.Errorf("having Nomad parse it, which JSON from `nomad job run -output` does not need: %w", err)
	}
	return job, nil
}
