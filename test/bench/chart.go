package main

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"time"
)

// chart draws the times to add an instance as SVG: a bar to the median, a whisker to the 95th percentile.
func chart(results []result) string {
	const width, left, top, row, decade, decades = 760, 150.0, 50, 20, 100.0, 5
	colours := map[entryName]string{ours: "#0b6bcb", floor: "#b8c0c8", template: "#c9772b", traefik: "#7a5ea8"}
	results = slices.DeleteFunc(slices.Clone(results), func(r result) bool { return colours[r.entry] == "" })
	sizes, entries := axes(results)
	bottom := top + row*len(sizes)*(len(entries)+1)
	// The axis starts at 0.5 ms.
	x := func(d time.Duration) float64 { return left + decade*math.Log10(max(d.Seconds()*2000, 1)) }

	var svg strings.Builder
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="12">
<rect width="100%%" height="100%%" fill="white"/>
<text x="10" y="22" font-size="14" font-weight="bold">From Nomad listing an instance to its first reply through the proxy</text>
<text x="10" y="39" fill="#555">Median, with a whisker to the 95th percentile. Logarithmic scale.</text>
`, width, bottom+30)
	for tick, i := time.Millisecond, 0; i < decades; tick, i = tick*10, i+1 {
		fmt.Fprintf(&svg, `<path d="M%.0f %dV%d" stroke="#e2e2e2"/><text x="%.0[1]f" y="%[4]d" text-anchor="middle" fill="#555">%[5]s</text>`+"\n",
			x(tick), top+row/2, bottom+4, bottom+20, tick)
	}
	y := top
	for _, size := range sizes {
		fmt.Fprintf(&svg, `<text x="10" y="%d" font-weight="bold">Services: %d</text>`+"\n", y+row-4, size)
		y += row
		for _, entry := range entries {
			samples := find(results, entry, size).add
			median, p95 := percentile(samples, 50), percentile(samples, 95)
			fmt.Fprintf(&svg, `<text x="%.0f" y="%d" text-anchor="end">%s</text>`, left-8, y+12, entry.label())
			fmt.Fprintf(&svg, `<rect x="%.0f" y="%d" width="%.1f" height="15" fill="%s"/>`, left, y, x(median)-left, colours[entry])
			fmt.Fprintf(&svg, `<path d="M%.1f %d.5H%.1fv-4v8" stroke="#333" fill="none"/>`, x(median), y+7, x(p95))
			fmt.Fprintf(&svg, `<text x="%.1f" y="%d">%s ms</text>`+"\n", x(p95)+6, y+12, milliseconds(median))
			y += row
		}
	}
	return svg.String() + "</svg>\n"
}
