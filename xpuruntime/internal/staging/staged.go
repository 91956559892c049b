package staging

import (
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/cpu"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/hostmem"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/workers"
)

const (
	// patience is how long a worker spins for something to do. Then a helper leaves, and the caller naps.
	patience = 2 * time.Millisecond
	nap      = 100 * time.Microsecond

	// maxAhead is how many pieces the workers may get ahead of the slowest.
	maxAhead = 256
)

// staged is a transfer through a ring of pinned memory. Workers claim its pieces in order, as far
// as the link has cleared them. One worker at a time tends the link, so none waits for the driver's locks.
type staged struct {
	*transfer
	ring    ring
	team    *workers.Team
	started bool           // the caller has recruited before
	helpers atomic.Int32   // recruited and not yet gone
	done    []atomic.Int64 // one more than a finished piece's index, at that index modulo the length

	_       cpu.CacheLinePad
	claimed atomic.Int64 // pieces
	_       cpu.CacheLinePad
	cleared atomic.Int64 // pieces that may be claimed
	_       cpu.CacheLinePad

	tending  sync.Mutex // guards the fields below
	link     link
	finished int  // pieces, with none missing before them
	shares   bool // it counts in the engine's sharing
}

// stage moves the transfer through pinned memory. The caller works to the end; helpers come and
// go as the cores are shared with other transfers.
func (t *transfer) stage() {
	e := t.engine
	s := &staged{transfer: t, done: make([]atomic.Int64, min(t.pieces, maxAhead))}
	slots := t.settings.slots
	if t.slowPieces() {
		slots = max(slots, t.threads/2)
	}
	if !t.check(s.ring.take(t.ctx, e.slots, min(slots, (t.size+slotBytes-1)/slotBytes))) {
		return
	}
	defer s.ring.give(e.slots)
	s.link.slot = s.ring.slots[0]
	if t.threads > 1 {
		e.sharing.Add(1)
		s.shares = true
		defer s.leaveCores()
		s.team = workers.NewTeam(s.help)
	}
	s.lead()
	if s.team != nil {
		s.team.Join()
	}
	s.check(s.link.drain())
}

// leaveCores gives the transfer's share of the cores to the others.
func (s *staged) leaveCores() {
	if s.shares {
		s.shares = false
		s.engine.sharing.Add(-1)
	}
}

// endReading is called, perhaps again, while an upload has only the link left to wait for.
func (s *staged) endReading() {
	s.leaveCores()
	if read := s.read; read != nil {
		s.read = nil
		read()
	}
}

// slowPieces reports whether a piece takes longer than the link can be left alone.
func (t *transfer) slowPieces() bool { return t.fresh != nil || t.packed == nil }

// lead is the caller's work, until the transfer has ended or failed.
func (s *staged) lead() {
	over := false
	step := func() bool {
		over = s.failed() || !s.check(s.ctx.Err()) || s.tend()
		return over || s.recruit() || s.movePiece()
	}
	for !over {
		for busy := workers.Spin(patience, step); !busy; busy = step() {
			time.Sleep(nap)
		}
	}
}

// helperShare returns how many helpers the transfer may have now.
func (t *transfer) helperShare() int32 {
	return int32(min(t.cores/max(int(t.engine.sharing.Load()), 1), t.threads) - 1)
}

// recruit reports whether it asked for helpers.
func (s *staged) recruit() bool {
	if s.team == nil {
		return false
	}
	wanted := int(s.helperShare() - s.helpers.Load())
	if wanted = min(wanted, s.pieces-int(s.claimed.Load())-1); wanted <= 0 {
		return false
	}
	// The first helpers wake while the first chunk travels; any later ones come only for waiting work.
	if s.started && s.claimed.Load() >= s.cleared.Load() {
		return false
	}
	s.started = true
	s.helpers.Add(int32(wanted))
	s.team.Recruit(wanted)
	return true
}

func (s *staged) help() {
	over := false
	step := func() bool {
		if over = s.failed() || int(s.claimed.Load()) == s.pieces; !over && s.slowPieces() {
			s.tend()
		}
		return over || s.movePiece()
	}
	for !over && workers.Spin(patience, step) {
		if n := s.helpers.Load(); n > s.helperShare() && s.helpers.CompareAndSwap(n, n-1) {
			return
		}
	}
	s.helpers.Add(-1)
}

// movePiece moves the next piece, and reports false if none is cleared.
func (s *staged) movePiece() bool {
	index := s.claimed.Load()
	if index >= s.cleared.Load() {
		return false
	}
	if !s.claimed.CompareAndSwap(index, index+1) {
		return true
	}
	rest := s.pieceSpan(int(index))
	s.populate(rest)
	for rest.size() > 0 {
		part := withinHalfSlot(rest)
		if !s.check(s.exchange(part, hostmem.Bytes(s.ring.address(part.start), part.size()))) {
			return true
		}
		rest.start = part.end
	}
	s.done[int(index)%len(s.done)].Store(index + 1)
	return true
}

// tend gives the link what is ready for it, and clears the pieces that it is through with.
// It reports whether the transfer is complete.
func (s *staged) tend() bool {
	if !s.tending.TryLock() {
		return false
	}
	defer s.tending.Unlock()
	for int(s.done[s.finished%len(s.done)].Load()) == s.finished+1 {
		s.finished++
	}
	moved, lead := s.pieceStart(s.finished), 0
	if s.upload {
		lead = s.ring.size()
		s.sendStaged(moved)
		if moved == s.size {
			s.endReading()
		}
	} else {
		s.request(moved + s.ring.size())
	}

	// A poll takes as long as copying 20 KiB, so it is made only when the workers will soon need it.
	soon := s.pieceStart(int(s.claimed.Load()) + 2*s.threads)
	if s.link.landed+lead < soon || s.link.full() || moved == s.size {
		s.check(s.link.poll())
	}
	cleared := s.pieces
	if limit := s.link.landed + lead; limit < s.size {
		cleared = (limit + s.skew) / s.piece
	}
	if cleared = min(cleared, s.finished+len(s.done)); int64(cleared) != s.cleared.Load() {
		s.cleared.Store(int64(cleared))
	}
	return min(moved, s.link.landed) == s.size
}

// nextChunk grows from the start and shrinks toward the end: nothing overlaps the first chunk's
// first step or the last one's second, but every chunk costs the link a pause.
func (s *staged) nextChunk() span {
	start, least := s.link.sent, s.settings.minChunk
	size := min(max(min(start, (s.size-start)/2)/least*least, least), s.settings.maxChunk)
	return withinHalfSlot(span{start, min(start+size, s.size)})
}

// sendStaged uploads from the ring, which is filled up to staged.
func (s *staged) sendStaged(staged int) {
	for s.link.sent < staged && !s.link.full() && !s.failed() {
		chunk := s.nextChunk()
		if chunk.end > staged {
			return
		}
		chunk = withinHalfSlot(span{chunk.start, min(staged, chunk.start+s.settings.maxChunk)})
		// The ring is filled again half a slot at a time, so nobody asks about the chunks in between.
		s.send(chunk, chunk.end%halfSlotBytes == 0 || chunk.end == s.size)
	}
}

// request downloads into the ring, which has room up to limit.
func (s *staged) request(limit int) {
	for s.link.sent < s.size && !s.link.full() && !s.failed() {
		chunk := s.nextChunk()
		if chunk.end > limit {
			return
		}
		s.send(chunk, true)
	}
}

func (s *staged) send(chunk span, watched bool) {
	if s.check(s.link.send(s.device, chunk, s.ring.address(chunk.start), s.upload)) && watched {
		s.check(s.link.watch())
	}
}
