// Package inbox collects finished waits for one event loop or thread of Python's. An inbox's descriptor
// is readable exactly while it holds some, so Go never calls Python.
package inbox

import (
	"encoding/binary"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
)

type Inbox struct {
	mu       sync.Mutex // guards the fields below
	fd       int        // -1 once closed
	waits    map[int64]*ticket
	finished []int64
}

type ticket struct {
	cancel func() bool
	err    error
}

// A Notifier has done called once something is ready, unless cancel is called first.
type Notifier func(done func(error)) (cancel func() bool, err error)

func New() (*Inbox, error) {
	fd, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	if err != nil {
		return nil, fault.New(fault.Runtime, "wait: no file descriptor could be made (%v); close some, or raise the limit", err)
	}
	return &Inbox{fd: fd, waits: map[int64]*ticket{}}, nil
}

// Descriptor returns the descriptor to poll. It stays the inbox's.
func (box *Inbox) Descriptor() int { return box.fd }

// Watch posts a new, positive number once whenReady says so.
func (box *Inbox) Watch(number int64, whenReady Notifier) error {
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
	return err
}

func (box *Inbox) post(number int64, err error) {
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

// Next returns the number of the oldest finished wait, or 0.
func (box *Inbox) Next() int64 {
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

// End forgets a wait, and returns its failure if it has finished with one.
func (box *Inbox) End(number int64) error {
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
	return t.err
}

// Close cancels every wait.
func (box *Inbox) Close() {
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
