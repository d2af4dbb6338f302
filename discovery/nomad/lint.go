package nomad

import (
	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/internal/lint"
	"github.com/haproxynomad/haproxy-nomad/models"
)

// Lint returns the problems that a job would have if it ran under the given source and ingress. job is in JSON. Lint makes no
// network request. If ingress is nil, every entrypoint and policy that the job names is assumed to exist.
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
