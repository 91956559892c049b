package memory

import (
	"context"
	"math"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/access"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/dtype"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/hazard"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/layout"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/lock"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/queue"
)

// ForeignArray is described at xpuruntime.ForeignArray.
type ForeignArray struct {
	Address   uintptr
	Shape     []int
	Strides   []int
	DType     dtype.Type
	Kind      driver.MemoryKind
	ReadOnly  bool
	Pending   bool
	Release   func()
	Libraries uint8
}

func Import(ctx context.Context, s *queue.Stream, array *ForeignArray) (*Buffer, error) {
	size, err := checkSpec(s, Spec{Shape: array.Shape, DType: array.DType, Kind: array.Kind})
	if err == nil && size > 0 {
		err = array.checkLayout(size)
	}
	if err != nil {
		return nil, err
	}
	all := new(struct {
		buffer Buffer
		memory Allocation
		shared sharing
		uses   [1]access.Point
	})
	b, alloc, shared := &all.buffer, &all.memory, &all.shared
	*alloc = Allocation{device: s.Queue().Device(), kind: array.Kind, readOnly: array.ReadOnly, exposed: true, handles: 1, shared: shared}
	b.memory, b.bytes, b.dtype, b.owner = alloc, size, array.DType, true
	b.setShape(array.Shape)
	shared.release, shared.libraries, shared.uses = array.Release, array.Libraries, all.uses[:0]
	if s = s.OrStandIn(); array.Pending && size > 0 && !s.Queue().CapturesForeignWork() {
		if alloc.readyAt, err = s.Queue().ForeignPoint(ctx); err != nil {
			return nil, err
		}
		shared.stream = s
	}

	lock.State.Lock()
	defer lock.State.Unlock()
	home := SpaceOfLocked(array.Address, size)
	alloc.parent, alloc.address = home, home.address
	if size > 0 {
		b.offset = int(array.Address - home.address)
	}
	home.RefLocked()
	home.shared.imports++
	shared.whole = Operand{Memory: alloc, Start: b.offset, Size: size}
	if shared.stream != nil {
		alloc.ready = s.Queue().TrackLocked().Foreign(alloc.readyAt.Seq)
		// The producer has ordered s after its own stream, which may be any that is exported.
		shared.whole.AcquitLocked(func(r *hazard.Record) bool { return r.Stream().(*queue.Stream).Exported() })
	}
	return b, nil
}

// checkLayout says why a buffer of size bytes cannot stand for the array.
func (a *ForeignArray) checkLayout(size int) error {
	if a.Address == 0 || a.Address > uintptr(math.MaxInt-size) {
		return fault.New(fault.Value, "the array has items but its address is %#x; pass one that has memory", a.Address)
	}
	if a.Strides == nil {
		return nil
	}
	if len(a.Strides) != len(a.Shape) {
		return fault.New(fault.Value, "the array has %d strides for shape %s; give one for each axis", len(a.Strides), dtype.FormatShape(a.Shape))
	}
	if !(layout.Strided{Shape: a.Shape, Strides: a.Strides, ItemSize: a.DType.Size()}).Contiguous() {
		return fault.New(fault.Value, "the array is not C-contiguous (shape %s, strides %s in bytes), and a buffer always is; "+
			"pass a contiguous copy%s", dtype.FormatShape(a.Shape), dtype.FormatShape(a.Strides),
			fault.Spell("", ", as from .contiguous() or ascontiguousarray()"))
	}
	return nil
}

func (b *Buffer) ReadOnly() bool { return b.memory.readOnly }

func HandleForProducer(s *queue.Stream) (uintptr, error) {
	switch s = s.OrStandIn(); {
	case s.Closed():
		return 0, fault.During("import", queue.ErrStreamClosed)
	case s.Queue().CapturesForeignWork():
		return 0, nil
	}
	return s.Queue().Raw().Handle(), nil
}
