package catalog

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/client"
	"github.com/haproxynomad/haproxy-nomad/internal/consuljobs"
	"github.com/haproxynomad/haproxy-nomad/internal/problem"
	"github.com/haproxynomad/haproxy-nomad/models"
)

// A job that can't be placed registers nothing, so the watch never hears of it. The catalog asks Nomad for such jobs only when
// the status is requested.
const (
	unplacedMaxAge = 5 * time.Second
	// unplacedWait is how long a request for the status waits for Nomad's answer. unplacedLimit is the timeout of the query,
	// which goes on in the background.
	unplacedWait, unplacedLimit = 500 * time.Millisecond, 10 * time.Second
)

// Placements is the part of the Nomad client that finds the jobs that can't be placed.
type Placements interface {
	Blockages(ctx context.Context, namespace string) ([]client.Blockage, error)
	RunningJob(ctx context.Context, namespace, id string) (client.Job, error)
}

// unplaced caches the last answer.
type unplaced struct {
	mu       sync.Mutex
	problems []models.Problem
	// nextAt is when Nomad may be asked again.
	nextAt time.Time
}

// Unplaced returns a warning for each service that asks to be served, and is in a group that Nomad can't place. The result may
// come from a cache.
func (c *Catalog) Unplaced(ctx context.Context) []models.Problem {
	u := &c.unplaced
	u.mu.Lock()
	isDue := c.config.Placements != nil && time.Now().After(u.nextAt)
	if isDue {
		u.nextAt = time.Now().Add(unplacedLimit)
	}
	u.mu.Unlock()
	if isDue {
		reading, done := context.WithTimeout(context.WithoutCancel(ctx), unplacedLimit)
		go func() {
			defer done()
			problems := c.readUnplaced(reading)
			u.mu.Lock()
			defer u.mu.Unlock()
			u.problems, u.nextAt = problems, time.Now().Add(unplacedMaxAge)
		}()
		pause(reading, unplacedWait)
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.problems
}

// readUnplaced asks Nomad for the warnings that Unplaced returns. It ignores errors, since the watch already reports a Nomad
// that does not answer.
func (c *Catalog) readUnplaced(ctx context.Context) (problems []models.Problem) {
	blockages, _ := c.config.Placements.Blockages(ctx, c.config.Namespace)
	for _, b := range blockages {
		job, _ := c.config.Placements.RunningJob(ctx, b.Namespace, b.JobID)
		for _, group := range job.TaskGroups {
			failure, isBlocked := b.FailedTGAllocs[group.Name]
			blocks := group.Services
			for _, task := range group.Tasks {
				blocks = append(blocks, task.Services...)
			}
			for _, block := range blocks {
				if !isBlocked || !c.config.HasProxyTags(consuljobs.Declaration{Namespace: b.Namespace, Job: b.JobID, ServiceBlock: block}) {
					continue
				}
				message := fmt.Sprintf("Nomad can't place group %s of job %s: %.300s", group.Name, b.JobID, causeOf(failure))
				p := problem.OfService(problem.Warning(problem.NotPlaced, problem.About(problem.Backend, ""), message), b.Namespace, block.Name)
				if p.Job = b.JobID; !slices.Contains(problems, p) {
					problems = append(problems, p)
				}
			}
		}
	}
	return problems
}

func causeOf(failure client.PlacementFailure) string {
	var causes []string
	for _, constraint := range slices.Sorted(maps.Keys(failure.ConstraintFiltered)) {
		causes = append(causes, fmt.Sprintf("%d node(s) fail %s", failure.ConstraintFiltered[constraint], constraint))
	}
	for _, resource := range slices.Sorted(maps.Keys(failure.DimensionExhausted)) {
		causes = append(causes, fmt.Sprintf("%d node(s) lack %s", failure.DimensionExhausted[resource], resource))
	}
	return cmp.Or(strings.Join(causes, ", "), "see `nomad job status`")
}
