package daemon

import (
	"context"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

// returnMemory returns unused heap to the operating system after a burst of work, such as a sweep or a reload with thousands of
// services. Go's runtime would keep that memory for the next burst. It runs until ctx ends.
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
