package main

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"time"
)

func (e entryName) label() string {
	return map[entryName]string{
		dynamic: "on HAProxy 3.4", certificates: "with a certificate for each",
		embedded: "embedded in a Data Plane API", stockAPI: "through a stock Data Plane API",
		oursOnConsul: "haproxy-nomad, with jobs in Consul", traefikOnConsul: "Traefik, with jobs in Consul",
		ours: "haproxy-nomad", sweeping: "haproxy-nomad while sweeping", floor: "the floor", template: "template + reload", traefik: "Traefik",
	}[e]
}

// percentile is by nearest rank.
func percentile(samples []time.Duration, percent float64) time.Duration {
	if len(samples) == 0 {
		return 0
	}
	return slices.Sorted(slices.Values(samples))[int(math.Ceil(percent/100*float64(len(samples))))-1]
}

func milliseconds(d time.Duration) string {
	if d < 100*time.Millisecond {
		return fmt.Sprintf("%.1f", d.Seconds()*1000)
	}
	return fmt.Sprint(d.Milliseconds())
}

func (b bytes) String() string { return fmt.Sprintf("%.0f", float64(b)/1e6) }

// tables gives the results in Markdown.
func tables(results []result) string {
	var out strings.Builder
	// table has a row for each entry and a column for each size that has any cell.
	table := func(title string, cell func(result) string) {
		filled := slices.DeleteFunc(slices.Clone(results), func(r result) bool { return cell(r) == "" })
		sizes, entries := axes(filled)
		if len(filled) == 0 {
			return
		}
		fmt.Fprintf(&out, "\n| %s |", title)
		for _, size := range sizes {
			fmt.Fprintf(&out, " %d |", size)
		}
		out.WriteString("\n|---|" + strings.Repeat("--:|", len(sizes)))
		for _, entry := range entries {
			fmt.Fprintf(&out, "\n| %s |", entry.label())
			for _, size := range sizes {
				fmt.Fprintf(&out, " %s |", cell(find(filled, entry, size)))
			}
		}
		out.WriteString("\n")
	}
	spread := func(samples []time.Duration) string {
		return when(len(samples) > 0, milliseconds(percentile(samples, 50))+" / "+milliseconds(percentile(samples, 95)))
	}
	table("Add an instance: median / p95 ms, by services", func(r result) string { return spread(r.add) })
	table("Remove one: median / p95 ms", func(r result) string { return spread(r.remove) })
	table("Cold start: median ms", func(r result) string {
		return when(len(r.coldStart) > 0, milliseconds(percentile(r.coldStart, 50)))
	})
	table("Stop a large job: ms (Nomad's own part)", func(r result) string {
		return when(r.massStop > 0, fmt.Sprintf("%s (%s)", milliseconds(r.massStop), milliseconds(r.massStopInNomad)))
	})
	table("A new service's first reply: median / p95 ms", func(r result) string { return spread(r.newService) })
	table("A new host's first trusted reply: median / p95 ms", func(r result) string { return spread(r.newCertificate) })
	table("Memory: MB", func(r result) string { return when(r.memory > 0, r.memory.String()) })
	table("Idle: % of a core", func(r result) string { return when(r.memory > 0, fmt.Sprintf("%.1f", 100*r.idleCPU)) })
	table("Requests a second", func(r result) string { return when(r.plainRate > 0, fmt.Sprint(r.plainRate)) })
	table("The same with TLS and policies", func(r result) string { return when(r.edgeRate > 0, fmt.Sprint(r.edgeRate)) })
	table("The same on a port that also passes TLS through", func(r result) string { return when(r.sharedPortRate > 0, fmt.Sprint(r.sharedPortRate)) })
	for _, name := range policyCases() {
		table(name.title(), func(r result) string { return when(r.policyRates[name] > 0, fmt.Sprint(r.policyRates[name])) })
	}

	out.WriteString("\n")
	for _, r := range results {
		d := r.daemon
		if d == nil {
			continue
		}
		fmt.Fprintf(&out, "At %d services: %d reload(s) at a cold start; a warm restart takes %s ms and %d reload(s).\n",
			r.size, d.coldReloads, milliseconds(d.warmStart), d.warmReloads)
		if d.growthReloads != nil {
			fmt.Fprintf(&out, "  From 2 instances to 200: %d reload(s).\n", *d.growthReloads)
		}
		if u := d.churn; u != nil {
			fmt.Fprintf(&out, "  Under %.1f changes a second: %.1f%% of a core, at most %d connections, MB %v, goroutines %v.\n",
				u.changesPerSecond, 100*u.cpu, u.connections, u.memory, u.goroutines)
		}
	}
	return out.String()
}

func when(measured bool, text string) string {
	if measured {
		return text
	}
	return ""
}

func axes(results []result) (sizes []int, entries []entryName) {
	for _, r := range results {
		if !slices.Contains(sizes, r.size) {
			sizes = append(sizes, r.size)
		}
		if !slices.Contains(entries, r.entry) {
			entries = append(entries, r.entry)
		}
	}
	return sizes, entries
}

func find(results []result, entry entryName, size int) result {
	if at := slices.IndexFunc(results, func(r result) bool { return r.entry == entry && r.size == size }); at >= 0 {
		return results[at]
	}
	return result{}
}
