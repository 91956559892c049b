package driver

import "context"

// Interop is a Device that other libraries make streams and memory on.
type Interop interface {
	// ImportStream returns another library's stream, which must be alive. Nobody calls its Destroy.
	ImportStream(handle uintptr) (ForeignStream, error)

	// Locate says what kind of memory lies at an address and, for device memory, on which device
	// of this backend. Memory that the backend does not know is an error.
	Locate(address uintptr) (kind MemoryKind, index int, err error)
}

// ForeignStream is another library's stream, and how that library made it.
type ForeignStream struct {
	Stream
	Priority    int
	NonBlocking bool
	// Elsewhere says that it belongs to another device, or to another context of this one.
	Elsewhere bool
}

// DeviceFencer is a Device that can tell, without a wait, when all of its work has finished.
type DeviceFencer interface {
	// FenceAll returns a fence after the work queued so far on every stream, whoever made it, or
	// nil beside a DriverCapture. It spoils another library's capture. The caller has seen the last one pass.
	FenceAll() (Fence, error)
}

// Fence is the part of an Event that tells whether work has finished.
type Fence interface {
	Query() (bool, error)
	Wait(ctx context.Context) error
}

type backgroundWait struct {
	done chan struct{}
	err  error
}

// InBackground returns a Fence that passes when wait, which cannot be interrupted, has returned.
func InBackground(wait func() error) Fence {
	w := &backgroundWait{done: make(chan struct{})}
	go func() {
		w.err = wait()
		close(w.done)
	}()
	return w
}

func (w *backgroundWait) Query() (bool, error) {
	select {
	case <-w.done:
		return true, w.err
	default:
		return false, nil
	}
}

func (w *backgroundWait) Wait(ctx context.Context) error {
	select {
	case <-w.done:
		return w.err
	case <-ctx.Done():
		return ctx.Err()
	}
}
