package nomad

import (
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/lint"
	"github.com/haproxynomad/haproxy-nomad/models"
)

// Lint gives the problems that a job, in JSON, would have under a source and an ingress. It sends nothing. If ingress is nil, each
// entrypoint and policy that the job names is taken to exist.
func Lint(job []byte, source models.Nomad, ingress *Ingress) ([]models.Problem, error) {
	if ingress == nil {
		return lint.Job(job, source, nil)
	}
	checked, err := ingress.settings().Check()
	if err != nil {
		return nil, err
	}
	return lint.Job(job, source, &checked)
}
