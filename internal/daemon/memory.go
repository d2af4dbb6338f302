package daemon

import (
	"context"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

// returnMemory gives back what a burst of work has left, as after a sweep or a reload among thousands of services. By itself, Go keeps
// that for the next burst. It returns when ctx has ended.
func returnMemory(ctx context.Context) {
	const interval, worthIt = 10 * time.Second, 32 << 20
	samples := []metrics.Sample{
		{Name: "/memory/classes/heap/objects:bytes"}, {Name: "/memory/classes/heap/free:bytes"}, {Name: "/gc/heap/live:bytes"},
	}
	for ; ctx.Err() == nil; pause(ctx, interval) {
		metrics.Read(samples)
		if held, live := samples[0].Value.Uint64()+samples[1].Value.Uint64(), samples[2].Value.Uint64(); held > live+worthIt {
			debug.FreeOSMemory()
		}
	}
}
