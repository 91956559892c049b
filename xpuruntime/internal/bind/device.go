package bind

import (
	"context"

	xr "github.com/xpuruntime/xpuruntime/xpuruntime"
)

// AddSearchPaths takes a JSON list of site-packages folders.
func AddSearchPaths(folders string) {
	xr.AddSearchPaths(decode[[]string](folders)...)
}

// OpenDevice starts a job that replies with a device's id and facts. The driver may take seconds to start.
func OpenDevice(spec string) int64 {
	return startJob(false, func(context.Context) int64 {
		d, err := xr.OpenDevice(spec)
		if err != nil {
			return failed(err)
		}
		return reply(struct {
			ID    int64
			Kind  string
			Index int
			Info  xr.DeviceInfo
		}{devices.add(d), d.Kind(), d.Index(), d.Info()}, nil)
	})
}

// Devices starts a job that replies with the name of each device.
func Devices() int64 {
	return startJob(false, func(context.Context) int64 {
		all, err := xr.Devices()
		names := make([]string, len(all))
		for i, d := range all {
			names[i] = d.String()
		}
		return reply(names, err)
	})
}

// CUDAAvailable starts a job that returns 1 if there is a usable GPU.
func CUDAAvailable() int64 {
	return startJob(false, func(context.Context) int64 { return truth(xr.CUDAAvailable(), nil) })
}

// Diagnose starts a job that replies with the findings of xpuruntime.Diagnose.
func Diagnose() int64 {
	return startJob(false, func(context.Context) int64 { return reply(xr.Diagnose(), nil) })
}

// DefaultStream returns an id for the device's legacy stream.
func DefaultStream(device int64) int64 {
	return streams.add(devices.get(device).DefaultStream())
}

// PriorityRange starts a job that replies with the least and the most urgent stream priority.
func PriorityRange(device int64) int64 {
	d := devices.get(device)
	return startJob(false, func(context.Context) int64 {
		least, greatest, err := d.PriorityRange()
		return reply([]int{least, greatest}, err)
	})
}

// CanAccessPeer returns 1 if a device addresses another's memory.
func CanAccessPeer(device, other int64) int64 {
	return truth(devices.get(device).CanAccessPeer(devices.get(other)), nil)
}

// FreeMemory returns the bytes that the device has free.
func FreeMemory(device int64) int64 {
	return number(devices.get(device).FreeMemory())
}

// SynchronizeDevice waits for all of a device's work.
//
//bind:wait
func SynchronizeDevice(device, slice int64) int64 {
	return within(slice, func(ctx context.Context) int64 { return statusOf(devices.get(device).Synchronize(ctx)) })
}

// TuneTransfers starts a job that replies with the measured rates.
func TuneTransfers(device int64) int64 {
	d := devices.get(device)
	return tryThenStartJob(0, false, func(ctx context.Context) int64 { return reply(d.TuneTransfers(ctx)) })
}
