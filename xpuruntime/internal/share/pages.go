package share

import (
	"cmp"
	"context"
	"math"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/access"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/hazard"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/ipc"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/lock"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/memory"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/queue"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/submit"
)

var errCannotMove = fault.New(fault.Value, "the buffer lies in a page with other memory, and cannot move to its own, because "+
	"its address is known outside the runtime; call %s right after allocating it, or share a copy", fault.Spell("IPCHandle", "ipc_handle()"))

// slackShare is the inverse of how much a buffer that could move may waste by staying.
const slackShare = 8

// givePages makes an allocation shareable. The caller has a reference, and has the turn to prepare.
func givePages(ctx context.Context, a *memory.Allocation) (*region, error) {
	sharer, ok := a.Device().Raw().(driver.Sharer)
	if !ok || sharer.SharedPage() == 0 {
		return nil, errCannotShare(a.Device())
	}
	s, err := a.Device().NewStream(queue.StreamConfig{NonBlocking: true, Name: streamName})
	if err != nil {
		return nil, err
	}
	defer s.Release()
	lock.State.Lock()
	movable := a.CanMoveLocked()
	lock.State.Unlock()
	maxSlack := int64(math.MaxInt64)
	if movable {
		maxSlack = int64(a.Size()/slackShare) + sharer.SharedPage()
	}
	r := &region{id: ipc.NewID(), memory: a}
	switch spans := memory.ManagerOf(a.Device()).Pool().Isolate(a.Block(), maxSlack); {
	case spans != nil:
		if r.pages, err = sharer.ShareInPlace(spans); err != nil {
			return nil, err
		}
		if converter, ok := r.pages.(driver.Converter); ok {
			return r, r.convert(s, converter, !movable)
		}
		return r, r.stay(s)
	case movable:
		return r, r.move(ctx, s)
	}
	return nil, errCannotMove
}

func errCannotShare(d *queue.Device) error {
	return fault.New(fault.Runtime, "the driver of %s cannot share memory between processes; pickle the buffer, or send a host array", d)
}

func (r *region) contents() access.Span {
	return access.Span{Start: r.memory.Address(), End: r.memory.Address() + uintptr(r.memory.Size())}
}

// stay shares the pages as they are, less what earlier owners have left in them.
func (r *region) stay(s *queue.Stream) error {
	a, all, kept := r.memory, r.pages.Span(), r.contents()
	err := r.clear(s, access.Span{Start: all.Start, End: kept.Start}, access.Span{Start: kept.End, End: all.End})
	if err != nil {
		return err
	}
	lock.State.Lock()
	touched := a.TouchedLocked()
	if touched {
		a.ShareLocked(r.pages, r.endLocked)
		r.registerLocked()
	}
	if lock.State.Unlock(); touched {
		return nil
	}
	return r.takeOver(s, func(w *submit.Work, touched bool) {
		if w.Kind, w.Fill = submit.FillWork, zeros(kept); touched {
			w.Fill.Count = 0
		}
	}, func(*hazard.Stamp) { a.ShareLocked(r.pages, r.endLocked) })
}

// convert has the host put shared pages in place of private ones.
func (r *region) convert(s *queue.Stream, pages driver.Converter, knownOutside bool) error {
	err := r.takeOver(s, func(w *submit.Work, touched bool) {
		var kept access.Span
		if touched {
			kept = r.contents()
		}
		w.Kind, w.Staged, w.Background = submit.HostWork, false, func(context.Context) error { return pages.Convert(kept) }
	}, func(conversion *hazard.Stamp) {
		if r.memory.ShareLocked(r.pages, r.endLocked); knownOutside {
			r.conversion = *conversion
		}
	})
	if !r.registered {
		_ = r.pages.Release() // it only closes a descriptor
	}
	return err
}

// move copies the allocation to new pages.
func (r *region) move(ctx context.Context, s *queue.Stream) error {
	a, pool := r.memory, memory.ManagerOf(r.memory.Device()).Pool()
	block, pages, err := pool.AllocateShared(ctx, int64(a.Size()))
	if err != nil {
		return a.Device().Note(err)
	}
	r.pages = pages
	if _, zeroed := pages.(driver.Converter); !zeroed {
		err = r.clear(s, pages.Span())
	}
	if err == nil {
		r.mustMove = true
		err = r.takeOver(s, func(w *submit.Work, touched bool) {
			if w.Kind = submit.CopyWork; touched {
				w.Copies = append(w.Copies, driver.Linear(block.Address, a.Address(), int64(a.Size())))
			}
		}, func(move *hazard.Stamp) { a.MoveLocked(block, pages, r.endLocked, move.Point()) })
	}
	if !r.registered {
		memory.ManagerOf(a.Device()).Retire(block, pages, []access.Point{r.cleared})
	}
	return err
}

// takeOver submits the work that describe gives, and calls commit with lock.State once that has its place.
// Memory that nothing has touched has no contents to keep.
func (r *region) takeOver(s *queue.Stream, describe func(w *submit.Work, touched bool), commit func(*hazard.Stamp)) error {
	a, touched := r.memory, false
	takeover := &submit.Takeover{
		Check: func() error {
			switch {
			case r.mustMove && !a.CanMoveLocked():
				return errCannotMove
			case touched != a.TouchedLocked():
				touched = true
				return submit.ErrDescribeAgain
			}
			return nil
		},
		Commit: func(at *hazard.Stamp) {
			commit(at)
			r.registerLocked()
		},
	}
	// No library with a current stream has memory that moves, is untouched or is the host's.
	s = s.With(queue.Options{Libraries: new(queue.LibraryStreams)})
	return submit.Submit(context.Background(), s, func(w *submit.Work) error {
		w.TakeOver(a, takeover)
		describe(w, touched)
		return nil
	})
}

func zeros(span access.Span) driver.Fill {
	return driver.Fill{Address: span.Start, Count: span.Size(), Pattern: []byte{0}}
}

// clear zeroes memory that no work touches. It is the stream's first work, so it waits for nothing.
func (r *region) clear(s *queue.Stream, spans ...access.Span) (err error) {
	for _, span := range spans {
		if span.Size() > 0 {
			err = cmp.Or(err, submit.Clear(s, zeros(span)))
			r.cleared = s.Queue().Newest()
		}
	}
	s.Queue().TryMark() // so that a wait for it covers no later work
	return err
}
