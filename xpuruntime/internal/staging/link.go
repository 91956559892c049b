package staging

import (
	"context"
	"time"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/layout"
)

// maxWatched is how many chunks in flight a link can tell apart.
const maxWatched = 16

// link is one transfer's use of a slot's stream. Chunks land in the order in which they were sent.
type link struct {
	slot         *slot
	sent, landed int // offsets in the C-order image

	// The watched chunks are numbered; chunk n ends at ends[n%maxWatched], and has that event of the slot.
	ends         [maxWatched]int
	oldest, next int
}

// send queues the copy of the next chunk between the device and pinned memory.
func (l *link) send(device layout.Device, chunk span, pinned uintptr, upload bool) error {
	slot := l.slot
	if upload {
		slot.copies = layout.AppendUnpack(slot.copies[:0], device, chunk.start, pinned, chunk.size())
	} else {
		slot.copies = layout.AppendPack(slot.copies[:0], pinned, device, chunk.start, chunk.size())
	}
	l.sent = chunk.end // even after an error, some of the copies may be queued
	for i := range slot.copies {
		if err := slot.stream.Copy(&slot.copies[i]); err != nil {
			return err
		}
	}
	return nil
}

func (l *link) full() bool { return l.next-l.oldest == maxWatched }

// watch lets poll learn when all that was sent has landed. The link is not full.
func (l *link) watch() error {
	if err := l.slot.stream.Record(l.slot.events[l.next%maxWatched]); err != nil {
		return err
	}
	l.ends[l.next%maxWatched] = l.sent
	l.next++
	return nil
}

// poll asks whether the oldest watched chunk has landed.
func (l *link) poll() error {
	if l.oldest == l.next {
		return nil
	}
	landed, err := l.slot.events[l.oldest%maxWatched].Query()
	if landed && err == nil {
		l.landed = l.ends[l.oldest%maxWatched]
		l.oldest++
	}
	return err
}

// drain waits for what a failed transfer has left in flight. It cannot be cancelled: that takes a
// millisecond, and the memory is in use until then.
func (l *link) drain() error {
	if l.landed == l.sent {
		return nil
	}
	stream, event := l.slot.stream, l.slot.events[0]
	err := stream.Record(event)
	if err == nil {
		err = event.Wait(context.Background())
	}
	for err != nil { // the stream itself may still be able to tell
		if idle, again := stream.Query(); idle || again != nil {
			break
		}
		time.Sleep(nap)
	}
	return err
}
