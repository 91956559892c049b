package bind

import (
	"sync/atomic"
	"time"

	xr "github.com/xpuruntime/xpuruntime/xpuruntime"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/order"
)

// A function that queues work takes the address of an ordering in place of a stream's id.
//
//bind:shared
type ordering struct {
	stream, unordered int64
	asked, also       int64 // asked says that current is filled in
	current           [8]int64
}

func (o *ordering) libraries() xr.LibraryStreams {
	given := xr.LibraryStreams{Also: uint8(o.also)}
	for bit, handle := range o.current {
		given.Current[bit] = uintptr(handle)
	}
	return given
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

// SetStallTime lets a test have that warning sooner.
func SetStallTime(nanoseconds int64) {
	order.StallTime = time.Duration(nanoseconds)
}
