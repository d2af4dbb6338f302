// Package simulation has only tests. They drive the real catalog and
// loop through random changes and faults, on a simulated clock, between a
// model of Nomad and a model of HAProxy that checks the design's rules.
package simulation
