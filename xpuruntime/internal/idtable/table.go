package idtable

import (
	"sync"
	"sync/atomic"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/xslices"
)

// An id is a tag that names its table, a generation, and the index of a slot.
const (
	TagShift = 56

	indexBits = 28
	indexMask = 1<<indexBits - 1

	generationStep = 1 << indexBits
	generationMask = 1<<TagShift - generationStep

	chunkSlots = 256
)

var errStale = fault.New(fault.Closed, "the object no longer exists; make a new one")

// A Table gives ids to objects. Looking one up takes no lock.
type Table[T any] struct {
	chunks atomic.Pointer[[]*[chunkSlots]slot[T]]

	mu    sync.Mutex // guards spare, used and the growth of chunks
	spare []int64    // the next id of each vacant slot
	used  int64      // slots ever handed out

	first [chunkSlots]slot[T] // the first chunk, which Get finds without following pointers
}

type slot[T any] struct {
	id    atomic.Int64 // 0 while vacant
	value atomic.Pointer[T]
}

func (t *Table[T]) Add(tag int64, value *T) int64 {
	t.mu.Lock()
	id := xslices.Pop(&t.spare)
	if id == 0 {
		id = t.grow(tag)
	}
	t.mu.Unlock()

	s := t.slot(id)
	s.value.Store(value)
	s.id.Store(id)
	return id
}

func (t *Table[T]) grow(tag int64) int64 {
	if t.used%chunkSlots == 0 {
		chunk := &t.first
		if t.used > 0 {
			chunk = new([chunkSlots]slot[T])
		}
		chunks := append(t.allChunks(), chunk)
		t.chunks.Store(&chunks)
	}
	t.used++
	return tag<<TagShift | (t.used - 1)
}

func (t *Table[T]) allChunks() []*[chunkSlots]slot[T] {
	if chunks := t.chunks.Load(); chunks != nil {
		return *chunks
	}
	return nil
}

// slot returns the slot that id names, or nil.
func (t *Table[T]) slot(id int64) *slot[T] {
	chunks, index := t.allChunks(), uint64(id&indexMask)
	if id == 0 || index/chunkSlots >= uint64(len(chunks)) {
		return nil
	}
	return &chunks[index/chunkSlots][index%chunkSlots]
}

// Get returns the object with this id. It panics with errStale if there is none.
func (t *Table[T]) Get(id int64) *T {
	// Reading the id last proves that the value is not that of a later object in this slot.
	s := &t.first[id&(chunkSlots-1)]
	if value := s.value.Load(); s.id.Load() == id && id != 0 {
		return value
	}
	if s = t.slot(id); s != nil {
		if value := s.value.Load(); s.id.Load() == id {
			return value
		}
	}
	panic(errStale)
}

// Take is Get, and ends the id's life.
func (t *Table[T]) Take(id int64) *T {
	s := t.slot(id)
	if s == nil || !s.id.CompareAndSwap(id, 0) {
		panic(errStale)
	}
	value := s.value.Swap(nil)

	t.mu.Lock()
	t.spare = append(t.spare, id&^generationMask|(id+generationStep)&generationMask)
	t.mu.Unlock()
	return value
}

func (t *Table[T]) Each(visit func(*T)) {
	for _, chunk := range t.allChunks() {
		for i := range chunk {
			if value := chunk[i].value.Load(); value != nil {
				visit(value)
			}
		}
	}
}
