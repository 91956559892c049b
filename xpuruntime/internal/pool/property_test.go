package pool

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/access"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
)

// use is an operation that touches memory which has since been freed.
type use struct {
	access.Span
	points []access.Point // the operation, and those of other streams that follow it
}

func (u use) finished() bool {
	return slices.ContainsFunc(u.points, func(p access.Point) bool { return p.Timeline.Queue.(*stream).finished >= p.Seq })
}

func (u use) precedes(later access.Point) bool {
	return slices.ContainsFunc(u.points, func(p access.Point) bool { return p.Timeline == later.Timeline && p.Seq <= later.Seq })
}

// model knows who may touch which bytes, and checks every block that comes and goes against that.
type model struct {
	*rig
	random  *rand.Rand
	streams []*stream
	live    []*Block
	uses    []use
}

func randomRequest(random *rand.Rand) (driver.MemoryKind, int64) {
	kind := []driver.MemoryKind{device, device, device, device, pinned, managed}[random.IntN(6)]
	if random.IntN(3) == 0 {
		return kind, mib // often the size that was just freed
	}
	return kind, 1 + random.Int64N(int64(kib)<<random.IntN(17))
}

func (m *model) allocate() {
	kind, size := randomRequest(m.random)
	var s *stream
	if m.random.IntN(8) > 0 {
		s = m.streams[m.random.IntN(len(m.streams))]
	}
	if s != nil && kind == device {
		m.followPile(size, s)
	}
	b, err := m.try(kind, size, s)
	if errors.Is(err, fault.OutOfMemory) {
		return
	} else if err != nil {
		m.t.Fatal(err)
	}
	if b.Address%alignment != 0 || b.Size < size || b.Size >= size+alignment || b.region.heap.kind != kind {
		m.t.Fatalf("asked for %d bytes of %v memory, got %+v", size, kind, b)
	}
	if b.Inherited.Timeline != nil && (s == nil || b.Inherited.Timeline != &s.Timeline || kind != device) {
		m.t.Fatalf("a %v block makes its stream wait for work that is not its own", kind)
	}
	if slices.ContainsFunc(m.live, func(other *Block) bool { return spanOf(other).Overlaps(spanOf(b)) }) {
		m.t.Fatal("two live blocks overlap")
	}
	m.uses = slices.DeleteFunc(m.uses, use.finished)
	for _, u := range m.uses {
		if u.Overlaps(spanOf(b)) && !u.precedes(b.Inherited) {
			m.t.Fatalf("block %+v came with unfinished work that it does not inherit", spanOf(b))
		}
	}
	if s != nil && m.random.IntN(4) > 0 {
		b.Home = &s.Timeline
	}
	m.live = append(m.live, b)
}

// followPile has s wait for what is overdue, which must come to an end.
func (m *model) followPile(size int64, s *stream) {
	for work := m.Overdue(device, size, &s.Timeline); work != nil; work = m.Overdue(device, size, &s.Timeline) {
		at := s.work()
		for i, u := range m.uses {
			if slices.ContainsFunc(work, u.precedes) {
				m.uses[i].points = append(u.points, at)
			}
		}
		m.Followed(size, work, at)
	}
}

func (m *model) free() {
	if len(m.live) == 0 {
		return
	}
	at := m.random.IntN(len(m.live))
	b := m.live[at]
	m.live = slices.Delete(m.live, at, at+1)
	pending := access.Latest(nil, b.Inherited)
	for range []int{0, 1, 1, 1, 2, 4}[m.random.IntN(6)] {
		point := m.streams[m.random.IntN(len(m.streams))].work()
		point.Seq -= min(point.Seq-1, m.random.Uint64N(4)) // last uses come in any order
		pending = access.Latest(pending, point)
	}
	for _, point := range pending {
		m.uses = append(m.uses, use{spanOf(b), []access.Point{point}})
	}
	m.Free(b, pending)
}

func (m *model) checkRelease(span access.Span) {
	if slices.ContainsFunc(m.live, func(b *Block) bool { return spanOf(b).Overlaps(span) }) ||
		slices.ContainsFunc(m.uses, func(u use) bool { return u.Overlaps(span) && !u.finished() }) {
		m.t.Errorf("memory %+v went back to the driver while in use", span)
	}
}

func (m *model) step() {
	s := m.streams[m.random.IntN(len(m.streams))]
	switch choice := m.random.IntN(100); {
	case choice < 42:
		m.allocate()
	case choice < 80:
		m.free()
	case choice < 90:
		s.finishTo(s.finished + m.random.Uint64N(8))
	case choice < 95:
		s.Poll()
	case choice < 97:
		m.trimTo(m.random.Int64N(64 * mib))
	default:
		if m.setBlocked(m.random.IntN(3) == 0); !m.blocked {
			m.Resume()
		}
	}
}

// checkBooks compares the pool's structures and figures with each other and with the driver's.
func (r *rig) checkBooks() {
	r.t.Helper()
	var reserved, handedOut [kindCount]int64
	var uses, holes int
	for _, region := range r.regions {
		address := region.Start
		for b := region.first; b != nil; b = b.next {
			unmerged := (b.state == idle || b.state == queued) && b.joins(b.next) ||
				b.state == hole && b.next != nil && b.next.state == hole
			if b.Address != address || b.Size <= 0 || b.next != nil && b.next.prev != b || unmerged {
				r.t.Fatalf("block %+v is out of place, or not merged with the next", b)
			}
			if (b.state == detached) != (b == r.recent) {
				r.t.Fatalf("block %+v is lost", b)
			}
			address, uses = b.end(), uses+len(b.uses)
			if b.state == hole {
				holes++
			} else {
				reserved[region.heap.kind] += b.Size
			}
			if b.state == allocated {
				handedOut[region.heap.kind] += b.Size
			}
		}
		if address != region.End {
			r.t.Fatal("blocks do not tile their region")
		}
	}
	for _, c := range r.caches.all {
		uses -= len(c.uses)
	}
	if uses != 0 || holes != len(r.holes) {
		r.t.Fatal("the lists of uses and holes disagree with the blocks")
	}
	for kind := range allKinds.all {
		stats := r.stats[kind]
		if stats.Allocated != handedOut[kind] || stats.Reserved != reserved[kind] || stats.Reserved != r.inUse(kind) {
			r.t.Fatalf("%v memory has %d bytes handed out of %d, but %+v", kind, handedOut[kind], reserved[kind], stats)
		}
	}
	if total := r.total(onDevice).Reserved; total > r.limit {
		r.t.Fatalf("%d bytes are reserved under a limit of %d", total, r.limit)
	}
}

func (r *rig) checkEmptiesCompletely() {
	r.t.Helper()
	r.setBlocked(false)
	r.trimTo(0)
	r.checkBooks()
	for kind := range allKinds.all {
		r.wantReserved(kind, 0)
	}
	if len(r.caches.all) != 0 {
		r.t.Fatal("an empty pool still refers to streams")
	}
}

func TestRandomProgramsNeverShareBytesInUse(t *testing.T) {
	for seed := range uint64(24) {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
			eachSource(t, func(t *testing.T, r *rig) {
				m := &model{rig: r, random: rand.New(rand.NewPCG(seed, 0))}
				r.onRelease = m.checkRelease
				for range 1 + seed%5 {
					m.streams = append(m.streams, newStream())
				}
				switch seed % 4 {
				case 1:
					r.SetLimit(100*mib + m.random.Int64N(4*mib))
				case 2:
					r.capacity = 150 * mib
				case 3:
					r.refuse = func(call string) error {
						if call != "Free" && call != "Unmap" && m.random.IntN(6) == 0 {
							return errDriverFull
						}
						return nil
					}
				}
				for range 600 {
					m.step()
					r.checkBooks()
				}
				for len(m.live) > 0 {
					m.free()
				}
				r.checkEmptiesCompletely()
			})
		})
	}
}

func TestGoroutinesShareAPool(t *testing.T) {
	eachSource(t, func(t *testing.T, r *rig) {
		// Eight blocks of at most 64 MiB are live at once, so no request may fail.
		r.SetLimit(gib)
		var owned sync.Mutex
		var spans []access.Span
		var group sync.WaitGroup
		for seed := range uint64(8) {
			group.Go(func() {
				random, s := rand.New(rand.NewPCG(seed, 1)), newStream()
				for range 400 {
					kind, size := randomRequest(random)
					b, err := r.try(kind, size, s)
					if err != nil {
						t.Error(err)
						return
					}
					span := spanOf(b)
					owned.Lock()
					if slices.ContainsFunc(spans, span.Overlaps) {
						t.Error("two live blocks overlap")
					}
					spans = append(spans, span)
					owned.Unlock()
					switch random.IntN(20) {
					case 0:
						if err := r.Trim(t.Context(), 0); err != nil {
							t.Error(err)
						}
					case 1:
						r.Snapshot()
					case 2, 3:
						s.finish()
					}
					owned.Lock()
					spans = slices.DeleteFunc(spans, span.Overlaps)
					owned.Unlock()
					r.put(b, s)
				}
			})
		}
		group.Wait()
		r.checkEmptiesCompletely()
	})
}
