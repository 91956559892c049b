package bind

import (
	"fmt"

	xr "github.com/xpuruntime/xpuruntime/xpuruntime"
)

// Usage replies with the open streams, and the allocated bytes of each device and kind of memory.
func Usage() int64 {
	streams, memory := []string{}, map[string]int64{}
	for _, s := range xr.OpenStreams() {
		streams = append(streams, fmt.Sprintf("%s on %s", s, s.Device()))
	}
	devices.each(func(d *xr.Device) {
		for kind := xr.DeviceMemory; kind <= xr.ManagedMemory; kind++ {
			memory[fmt.Sprintf("%s memory on %s", kind, d)] = d.Memory().Stats(kind).Allocated
		}
	})
	return reply(struct {
		Streams []string
		Memory  map[string]int64
	}{streams, memory}, nil)
}
