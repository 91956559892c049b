package bind

import (
	"context"
	"math"
	"math/bits"
	"sync/atomic"
	"time"

	xr "github.com/xpuruntime/xpuruntime/xpuruntime"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/order"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/queue"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/submit"
)

// A function that queues work takes the address of an ordering in place of a stream's id.
//
//bind:shared
type ordering struct {
	stream, unordered int64
	asked, also       int64 // asked says that current is filled in
	current           [8]int64
	peers             int64 // a bit for each other GPU for which onPeers has PyTorch's and CuPy's streams
	onPeers           [32]int64
}

func (o *ordering) libraries() xr.LibraryStreams {
	given := xr.LibraryStreams{Also: uint8(o.also)}
	for bit, handle := range o.current {
		given.Current[bit] = uintptr(handle)
	}
	for peers := uint64(o.peers); peers != 0; peers &= peers - 1 {
		if given.Peers == nil {
			given.Peers = map[int][8]uintptr{}
		}
		index := bits.TrailingZeros64(peers)
		given.Peers[index] = [8]uintptr{uintptr(o.onPeers[2*index]), uintptr(o.onPeers[2*index+1]), dlLegacy}
	}
	return given
}

func init() { submit.ReplayingLibraries = math.MaxUint8 }

// LibrariesMet returns a count that grows whenever a stream is given work on a framework's memory.
func LibrariesMet(stream int64) int64 {
	return submit.LibrariesMet((*queue.Stream)(streams.get(stream)).Queue())
}

// orderedStream returns the stream that an id or an ordering names.
func orderedStream(stream int64) *xr.Stream {
	if stream>>tagShift != 0 {
		return streams.get(stream)
	}
	o := at[ordering](stream)
	s := streams.get(o.stream)
	if o.unordered != 0 {
		return s.Unordered()
	} else if o.asked != 0 {
		return s.WithLibraries(o.libraries())
	}
	return s
}

// WaitForLibraries waits for the current streams of the libraries that have a buffer's bytes. given is
// the address of an ordering, or 0.
//
//bind:entry
func WaitForLibraries(buffer, given, slice int64) int64 {
	b := buffers.get(buffer)
	switch {
	case b.Libraries() == 0:
		return statusOK
	case given == 0:
		return statusAsk
	}
	return synchronize(slice, func(ctx context.Context) error { return b.WaitForLibraries(ctx, at[ordering](given).libraries()) })
}

// GPUIndex returns a device's index plus 1, or 0 for the CPU device.
//
//bind:entry
func GPUIndex(device int64) int64 {
	if d := devices.get(device); !d.Info().HostAccessible {
		return int64(d.Index()) + 1
	}
	return 0
}

// CountGPUs returns how many there are.
//
//bind:entry
func CountGPUs() int64 {
	all, err := xr.Devices()
	return number(int64(len(all)-1), err)
}

// PushContext makes a GPU the thread's for other libraries, until PopContext.
//
//bind:entry
func PushContext(device int64) int64 { return statusOf(devices.get(device).PushContext()) }

// PopContext undoes PushContext.
//
//bind:entry
func PopContext(device int64) { devices.get(device).PopContext() }

// WaitForRoom waits until queueing work on a stream will not block.
func WaitForRoom(stream int64) int64 {
	return makeRoom(streams.get(stream))
}

// BeginExternal returns the id of another library's calls, which Close ends. operands is JSON: the ids
// of the buffers that they read, and of those that they write.
//
//bind:acquire
func BeginExternal(stream int64, operands string) int64 {
	var lists [2][]*xr.Buffer
	for i, ids := range decode[[2][]int64](operands) {
		for _, id := range ids {
			lists[i] = append(lists[i], buffers.get(id))
		}
	}
	return externals.made(orderedStream(stream).BeginExternal(context.Background(), lists[0], lists[1]))
}

var warning atomic.Pointer[string]

func init() { xr.OnWarning(func(message string) { warning.Store(&message) }) }

// TakeWarning replies with the runtime's warning, once, or returns statusOK.
//
//bind:entry
func TakeWarning() int64 {
	if message := warning.Swap(nil); message != nil {
		return reply(message, nil)
	}
	return statusOK
}

// SetWarnAfter lets a test have that warning sooner.
func SetWarnAfter(nanoseconds int64) {
	order.WarnAfter = time.Duration(nanoseconds)
}
