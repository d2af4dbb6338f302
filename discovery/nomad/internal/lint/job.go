package lint

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/client"
)

// job is the part of a job's JSON that bears on its traffic.
type job struct {
	ID, Name, Namespace, Type string
	Update                    *update
	TaskGroups                []group
}

type update struct{ Canary *int }

type group struct {
	Name          string
	Count         *int
	ShutdownDelay time.Duration
	Update        *update
	Services      []client.ServiceBlock
	Tasks         []struct {
		Name          string
		ShutdownDelay time.Duration
		Services      []client.ServiceBlock
	}
}

// parseJob decodes a job from JSON. The job may be the whole document, or lie under "Job" as `nomad job run -output` prints it.
func parseJob(data []byte) (j job, err error) {
	var wrapped struct{ Job json.RawMessage }
	data = bytes.TrimPrefix(data, []byte("\ufeff"))
	if err = json.Unmarshal(data, &wrapped); err == nil && wrapped.Job != nil {
		data = wrapped.Job
	}
	if err = json.Unmarshal(data, &j); err != nil {
		return j, fmt.Errorf("it is not a job in JSON: %w", err)
	}
	if len(j.TaskGroups) == 0 {
		return j, errors.New("it has no TaskGroups, so it is not a job as `nomad job run -output` prints one")
	}
	j.ID, j.Namespace = cmp.Or(j.ID, j.Name), cmp.Or(j.Namespace, "default")
	return j, nil
}

// block is a service block, with what its group and task say about a deploy.
type block struct {
	client.ServiceBlock
	job   job
	group group
	// owner is the name of the block's task, or "group-" and the name of its group.
	owner string
	// delay is how long the block's tasks keep running after the service has been deregistered.
	delay time.Duration
	// unchecked names the tags whose value only Nomad knows.
	unchecked []string
}

func (j job) blocks() (all []*block) {
	for _, g := range j.TaskGroups {
		add := func(services []client.ServiceBlock, owner, task string, delay time.Duration) {
			known := strings.NewReplacer(
				"${NOMAD_JOB_NAME}", cmp.Or(j.Name, j.ID), "${NOMAD_JOB_ID}", j.ID, "${JOB}", cmp.Or(j.Name, j.ID), "${NOMAD_NAMESPACE}", j.Namespace,
				"${NOMAD_GROUP_NAME}", g.Name, "${TASKGROUP}", g.Name, "${NOMAD_TASK_NAME}", task, "${TASK}", task)
			for _, service := range services {
				b := &block{ServiceBlock: service, job: j, group: g, owner: owner, delay: delay}
				b.Name = variable.ReplaceAllString(known.Replace(cmp.Or(b.Name, strings.TrimSuffix(j.ID+"-"+g.Name+"-"+task, "-"))), "x")
				b.Tags, b.CanaryTags = b.interpolated(known, b.Tags), b.interpolated(known, b.CanaryTags)
				all = append(all, b)
			}
		}
		// A group's services are deregistered before any of its tasks is stopped.
		shortest := time.Duration(0)
		for i, task := range g.Tasks {
			if i == 0 || task.ShutdownDelay < shortest {
				shortest = task.ShutdownDelay
			}
			add(task.Services, task.Name, task.Name, task.ShutdownDelay)
		}
		add(g.Services, "group-"+g.Name, "", g.ShutdownDelay+shortest)
	}
	return all
}

var (
	variable = regexp.MustCompile(`\$\{[^}]*\}`)
	// namesHost matches the tags in which a variable is most likely part of a host or a name. Such a tag gets a placeholder and
	// is not left out, because other tags depend on it and would seem wrong without it.
	namesHost = regexp.MustCompile(`(?i)^[^=]*(\.domain|\.route|\.sni|\.redirect.from|\.rule|\.service|\.middlewares|\.address)\s*=`)
)

// interpolated returns the tags with the variables filled in whose values follow from the job itself. Any other variable gets a
// placeholder where a plausible one exists. Otherwise its tag is left out, and recorded in b.unchecked.
func (b *block) interpolated(known *strings.Replacer, tags []string) (filled []string) {
	for _, tag := range tags {
		tag = known.Replace(tag)
		key, value, _ := strings.Cut(tag, "=")
		switch {
		case !variable.MatchString(value):
			filled = append(filled, variable.ReplaceAllString(tag, "x"))
		case strings.HasSuffix(strings.ToLower(key), ".port"):
			filled = append(filled, variable.ReplaceAllString(key, "x")+"=80")
		case namesHost.MatchString(tag) && !strings.HasSuffix(strings.ToLower(key), ".address"):
			filled = append(filled, variable.ReplaceAllString(tag, "x"))
		case namesHost.MatchString(tag):
			filled = append(filled, variable.ReplaceAllString(key, "x")+"=http://192.0.2.1/")
		default:
			b.unchecked = append(b.unchecked, key)
		}
	}
	return filled
}

// hasSuccessorFirst reports whether Nomad starts a new instance before it stops the last old one.
func (b *block) hasSuccessorFirst() bool {
	for _, u := range []*update{b.group.Update, b.job.Update} {
		if u != nil && u.Canary != nil && *u.Canary > 0 {
			return true
		}
	}
	return b.job.Type == "system" || b.group.Count != nil && *b.group.Count > 1
}
