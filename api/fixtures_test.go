package api_test

import (
	"fmt"
	"time"

	"github.com/haproxynomad/haproxy-nomad/models"
)

const (
	shopID  = "7c9e6679-7425-40de-944b-e07fc1f90ae7"
	otherID = "16fd2706-8baf-433b-82eb-8c7fada847da"
	token   = "3f4e1c52-0000-4000-8000-5ec2e7000001"
)

func emptyStatus(id string) models.NomadStatus {
	return models.NomadStatus{
		ID: id, WatchMode: models.WatchStream,
		HAProxy:  models.HAProxyStatus{Reachable: true, Reloads: map[string]int64{}},
		Problems: []models.Problem{}, Services: []models.ServiceStatus{}, LeftOut: []models.LeftOut{}, Events: []models.Event{},
	}
}

func service(name string, slots int, healths ...models.Health) models.ServiceStatus {
	s := models.ServiceStatus{
		Namespace: "shop", Service: name, Backend: "nomad-backend-prod-shop-" + name, Check: "GET /health every 5s",
		Routes: []string{name + ".example.com"}, Slots: slots, Servers: []models.ServerStatus{},
	}
	for i, health := range healths {
		s.Servers = append(s.Servers, models.ServerStatus{
			Name: fmt.Sprintf("SRV_%05d", i+1), Address: fmt.Sprintf("127.0.0.%d:2400", i+1), Health: health, Weight: 128,
			Namespace: "shop", Job: name, Group: "app", Node: fmt.Sprintf("worker-%d", i+1),
			Allocation: fmt.Sprintf("5d3c1a%02x-0b1f-4c57-9d1e-7f2a6b8c4e10", i),
		})
	}
	return s
}

// shopStatus has something of everything.
func shopStatus() models.NomadStatus {
	now := time.Now()
	s := emptyStatus(shopID)
	s.Name, s.LastSync, s.LastError, s.LastErrorAt = "prod", now, "the event stream ended", now.Add(-time.Hour)
	s.HAProxy.Reloads["new backend"] = 3
	s.Services = []models.ServiceStatus{
		service("cart", 10, models.HealthUp, models.HealthUp, models.HealthUp),
		service("checkout", 10, models.HealthDown, models.HealthDown),
		service("search", 0),
		service("web", 8, models.HealthUp, models.HealthStarting, models.HealthDown, models.HealthDrained, models.HealthLeaving),
	}
	s.Services[1].Servers[0].Detail = "the check got HTTP 500"
	s.Services[3].Servers[1].Canary = true
	s.Problems = []models.Problem{
		{Severity: models.SeverityWarning, Namespace: "billing", Message: "the token cannot read this namespace"},
		{Severity: models.SeverityError, Namespace: "shop", Service: "checkout", Message: "no server is up"},
	}
	s.LeftOut = []models.LeftOut{
		{Namespace: "shop", Service: "db", Reason: "it is on the denylist", Filtered: true},
		{Namespace: "shop", Service: "cart", Allocation: "9a1b7c3d-0b1f-4c57-9d1e-7f2a6b8c4e10", Reason: "it has no port"},
	}
	s.Events = []models.Event{
		{Time: now, Kind: models.EventChange, Backend: s.Services[3].Backend, Message: "SRV_00002 takes 127.0.0.2:2400"},
		{Time: now.Add(-time.Minute), Kind: models.EventReload, Message: "new backend"},
	}
	return s
}
