package driver

// Capturer is a Device on whose streams other libraries can queue work.
type Capturer interface {
	// BeginCapture starts recording the work that is queued on the origin stream, which is non-blocking, or
	// on a stream of its own if origin is nil. It takes over any capture that a library has begun there.
	BeginCapture(origin Stream) (DriverCapture, error)

	// BeginEmptyCapture begins a capture on s that holds nothing, for a library to end in place of the
	// one that a driver capture took over.
	BeginEmptyCapture(s Stream) error

	// WatchGraph returns the graph that another library is capturing on s.
	WatchGraph(s Stream) (ForeignGraph, error)
}

// ForeignGraph is a graph that another library makes and replays.
type ForeignGraph interface {
	// IsCapturing reports whether work on s now goes into it.
	IsCapturing(s Stream) bool
	// Gone reports whether it has been destroyed, and its last replay has finished.
	Gone() bool
}

// A DriverCapture records, in place of running it, what other libraries queue on some streams. The runtime
// makes one call at a time on it, and no call on those streams until Finish. While a device has a
// driver capture, Device.Synchronize does not wait.
type DriverCapture interface {
	// Join adds a stream of any device of the backend.
	Join(s Stream, of Device) error

	// Size returns the number of operations recorded so far.
	Size() (int, error)

	// Arguments returns the bytes of each argument of the operations from the first given, unless
	// the driver does not tell.
	Arguments(first int) (arguments [][]byte, readable bool, err error)

	// Flush returns the work recorded since the last flush, or nil if there is none.
	Flush() (ChildGraph, error)

	// Finish gives the streams back, even if it fails. With keep, it makes the child graphs usable.
	Finish(keep bool) error
}

// A ChildGraph is recorded work of other libraries. It keeps the order among its own operations, but
// none with those of other child graphs.
type ChildGraph interface {
	Size() int
	Destroy()
}
