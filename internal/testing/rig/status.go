package rig

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/models"
)

// WaitForProblem waits until the status has a problem, or something left out, that says all these.
func (s *Rig) WaitForProblem(texts ...string) {
	s.Helper()
	s.Eventually(fmt.Sprintf("the status reports %q", texts), func() error {
		status := s.Status()
		var reports []string
		for _, p := range status.Problems {
			reports = append(reports, p.Namespace+"/"+p.Service+": "+p.Message)
		}
		for _, out := range status.LeftOut {
			reports = append(reports, out.Namespace+"/"+out.Service+": "+out.Reason)
		}
		for _, report := range reports {
			if !slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(report, text) }) {
				return nil
			}
		}
		return fmt.Errorf("it reports %q", reports)
	})
}

// WaitForNoProblem waits until the status has no problem.
func (s *Rig) WaitForNoProblem() {
	s.Helper()
	s.Eventually("the status has no problem", func() error {
		if problems := s.Status().Problems; len(problems) > 0 {
			return fmt.Errorf("%v", problems)
		}
		return nil
	})
}

// WaitForHealth waits until the status gives an instance with a slot this health.
func (s *Rig) WaitForHealth(address string, health models.Health) {
	s.Helper()
	s.Eventually(address+" is "+string(health), func() error {
		for _, service := range s.Status().Services {
			for _, server := range service.Servers {
				if server.Address == address && server.Name != "" {
					return Same(server.Health, health)
				}
			}
		}
		return errors.New("it has no slot")
	})
}
