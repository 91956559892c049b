package submit

import (
	"context"
	"slices"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/access"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/lock"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/memory"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/queue"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/stall"
)

// Other libraries do not tell us of their work on memory that we share. So an operation on it follows all
// that their streams have been given, and those streams then follow the operation.

// meetLocked returns errMustWait until q has been made to follow the libraries that need it.
func (c *call) meetLocked(q *queue.Queue, w *Work, l *memory.Libraries) error {
	given := c.options.Libraries
	if given == nil && (l.Current != 0 || len(l.Peers) > 0) {
		return ErrAskLibraries
	}
	if given != nil && !w.Unordered {
		l.Current |= given.Also
	}
	if l.Current != 0 && given.Current != [8]uintptr{} {
		queueStates.Of(q).met.Add(1)
	}
	blocking := !q.NonBlocking()
	for bit := range 8 {
		if mask := uint8(1) << bit; l.Current&mask != 0 {
			if handle := given.Current[bit]; handle == 0 || handle == q.Raw().Handle() || handle == legacyHandle && blocking {
				l.Current &^= mask
			}
		}
	}
	l.Streams = slices.DeleteFunc(l.Streams, func(f memory.Foreign) bool {
		other := f.Queue
		return other == q || other.Device() == q.Device() && !f.PerThread && blocking && !other.NonBlocking() && (q.Legacy() || other.Legacy())
	})
	streams := l.HasStreams()
	if !streams && !l.Host {
		return nil
	}
	rest := c.more()
	if rest.libraries = *l; streams && !rest.met {
		return errMustWait
	}
	return nil
}

// LibrariesMet returns a count that grows whenever q is given work on memory of a library that has a current stream.
func LibrariesMet(q *queue.Queue) int64 { return queueStates.Of(q).met.Load() }

const legacyHandle = 1

// eachLibrary calls do for the queue of each library that is not in a capture.
func (c *call) eachLibrary(d *queue.Device, do func(*queue.Queue) error) error {
	with := func(other *queue.Queue) error {
		defer other.Unuse()
		if other.CapturesForeignWork() || other.ForeignCapture() {
			return nil
		}
		return do(other)
	}
	l := &c.rest.libraries
	for _, f := range l.Streams {
		if f.Queue.Use() {
			if err := with(f.Queue); err != nil {
				return err
			}
		}
	}
	withCurrent := func(d *queue.Device, libraries uint8, handles *[8]uintptr) error {
		for bit, handle := range handles {
			if libraries>>bit&1 == 0 || handle == 0 {
				continue
			}
			other, err := d.UseHandle(handle, false)
			if err == nil {
				err = with(other)
			}
			if err != nil {
				return err
			}
		}
		return nil
	}
	for _, peer := range l.Peers {
		handles, given := c.options.Libraries.Peers[peer.Device.Index()]
		for bit := 0; !given && bit < len(handles); bit++ {
			handles[bit] = min(c.options.Libraries.Current[bit], legacyHandle)
		}
		if err := withCurrent(peer.Device, peer.Current, &handles); err != nil {
			return err
		}
	}
	if l.Current == 0 {
		return nil
	}
	return withCurrent(d, l.Current, &c.options.Libraries.Current)
}

func (c *call) followLibraries(ctx context.Context, q *queue.Queue) error {
	if l := &c.rest.libraries; c.rest.met || !l.HasStreams() {
		return nil
	}
	c.rest.met = true
	return c.eachLibrary(q.Device(), func(other *queue.Queue) error {
		lock.State.Lock()
		work := other.TrackLocked().Newest()
		lock.State.Unlock()
		p, err := other.ForeignPoint(ctx)
		if err == nil && !access.Finished(p) {
			err = q.FollowPoint(ctx, p, nil)
		}
		if err != nil {
			return err
		}
		return q.FollowAll(ctx, work)
	})
}

// leadLibraries cannot be cancelled, since the work is queued.
func (c *call) leadLibraries(q *queue.Queue) error {
	err := c.eachLibrary(q.Device(), func(other *queue.Queue) error { return other.FollowAll(context.Background(), c.rest.stamp) })
	// The host has no stream to hold back. If the work may be waiting for this very caller, nothing helps.
	if err == nil && c.rest.libraries.Host && !stall.PossibleAt(&c.rest.stamp) {
		err = q.AwaitBeforeReturn(&c.rest.stamp)
	}
	return err
}
