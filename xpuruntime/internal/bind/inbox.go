package bind

import (
	"encoding/binary"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
)

// An inbox collects finished waits for one event loop or thread of Python's. Its descriptor is
// readable exactly while it holds some, so Go never calls Python.
type inbox struct {
	mu       sync.Mutex // guards the fields below
	fd       int        // -1 once dropped
	waits    map[int64]*ticket
	finished []int64
}

type ticket struct {
	cancel func() bool
	err    error
}

// NewInbox returns the id of an empty inbox.
func NewInbox() int64 {
	fd, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	if err != nil {
		return failed(fault.New(fault.Runtime, "wait: no file descriptor could be made (%v); close some, or raise the limit", err))
	}
	return addPattern(&inbox{fd: fd, waits: map[int64]*ticket{}}, nil)
}

// InboxDescriptor returns the descriptor to poll. It stays the inbox's.
func InboxDescriptor(id int64) int64 {
	return int64(patternOf[*inbox](id).fd)
}

// Watch posts a new, positive number to an inbox once the target is ready: a stream, an event, a
// channel's turn or a pipeline's step.
func Watch(id, number, target int64) int64 {
	box, whenReady := patternOf[*inbox](id), notifierOf(target)
	t := new(ticket)
	box.mu.Lock()
	box.waits[number] = t
	box.mu.Unlock()
	cancel, err := whenReady(func(err error) { box.post(number, err) })
	box.mu.Lock()
	defer box.mu.Unlock()
	if t.cancel = cancel; err != nil {
		delete(box.waits, number)
	}
	return statusOf(err)
}

type notifier interface {
	WhenReady(func(error)) (func() bool, error)
}

func notifierOf(target int64) func(func(error)) (func() bool, error) {
	switch target >> tagShift {
	case tagStream:
		return streams.get(target).WhenDone
	case tagEvent:
		return events.get(target).WhenDone
	}
	return patternOf[notifier](target).WhenReady
}

func (box *inbox) post(number int64, err error) {
	box.mu.Lock()
	defer box.mu.Unlock()
	t := box.waits[number]
	if t == nil {
		return
	}
	t.err = err
	if box.finished = append(box.finished, number); len(box.finished) == 1 {
		_, _ = unix.Write(box.fd, binary.NativeEndian.AppendUint64(nil, 1)) // fails only on overflow
	}
}

// NextFinished returns the number of the oldest finished wait, or 0.
func NextFinished(id int64) int64 {
	box := patternOf[*inbox](id)
	box.mu.Lock()
	defer box.mu.Unlock()
	if len(box.finished) == 0 {
		return 0
	}
	number := box.finished[0]
	if box.finished = box.finished[1:]; len(box.finished) == 0 {
		var count [8]byte
		_, _ = unix.Read(box.fd, count[:])
	}
	return number
}

// EndWatch forgets a wait, and returns its failure if it has finished with one.
func EndWatch(id, number int64) int64 {
	box := patternOf[*inbox](id)
	box.mu.Lock()
	var t ticket
	if waiting := box.waits[number]; waiting != nil {
		t = *waiting
	}
	delete(box.waits, number)
	box.mu.Unlock()
	if t.cancel != nil {
		t.cancel()
	}
	return statusOf(t.err)
}

func (box *inbox) drop() {
	box.mu.Lock()
	waits := box.waits
	_ = unix.Close(box.fd)
	box.fd, box.waits = -1, nil
	box.mu.Unlock()
	for _, t := range waits {
		if t.cancel != nil {
			t.cancel()
		}
	}
}
