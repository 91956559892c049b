package xpuruntime

import (
	"context"
	"math"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/dtype"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
)

var errReadOnly = fault.New(ErrValue, "the buffer is read-only, as the array that it came from; "+
	"write to a copy, or declare the kernel's parameter const")

// ForeignArray describes an array in another library's memory.
type ForeignArray struct {
	Address uintptr
	Shape   []int
	// Strides count bytes, and must amount to C order. Nil is that.
	Strides  []int
	DType    DType
	Kind     MemoryKind
	ReadOnly bool

	// Pending says that the array is ready only after what the stream has been given so far, by
	// any library. Other streams then wait for that by themselves.
	Pending bool

	// Release, if set, is called once when no buffer, graph or queued work needs the memory any
	// more: by [ReturnImports], or soon after in the background. It must not block.
	Release func()
}

// Import returns a buffer over another library's array, with no copy. If it fails, Release is not called.
func (s *Stream) Import(ctx context.Context, array ForeignArray) (*Buffer, error) {
	b, err := s.importArray(ctx, &array)
	return b, fault.During("import", err)
}

func (s *Stream) importArray(ctx context.Context, array *ForeignArray) (*Buffer, error) {
	size, err := s.checkSpec(BufferSpec{Shape: array.Shape, DType: array.DType, Kind: array.Kind})
	if err == nil && size > 0 {
		err = array.checkLayout(size)
	}
	if err != nil {
		return nil, err
	}
	all := new(struct {
		buffer Buffer
		memory allocation
		shared sharing
	})
	b, memory, shared := &all.buffer, &all.memory, &all.shared
	*memory = allocation{device: s.queue.device, kind: array.Kind, readOnly: array.ReadOnly, exposed: true, handles: 1, shared: shared}
	b.memory, b.bytes, b.dtype, b.owner = memory, size, array.DType, true
	b.setShape(array.Shape)
	shared.imported, shared.release = true, array.Release
	if s = s.orStandIn(); array.Pending && size > 0 && !s.queue.capturesForeignWork() {
		if memory.birth, err = s.queue.foreignPoint(ctx); err != nil {
			return nil, err
		}
		shared.stream = s
	}

	ledger.Lock()
	defer ledger.Unlock()
	home := spaceOf(array.Address, size)
	memory.home, memory.address = home, home.address
	if size > 0 {
		b.offset = int(array.Address - home.address)
	}
	home.holds++
	shared.place = len(home.shared.imports)
	home.shared.imports = append(home.shared.imports, memory)
	if check := activeCheck.Load(); check != nil && shared.stream != nil {
		check.imported(b, s.queue)
	}
	return b, nil
}

// checkLayout says why a buffer of size bytes cannot stand for the array.
func (a *ForeignArray) checkLayout(size int) error {
	if a.Address == 0 || a.Address > uintptr(math.MaxInt-size) {
		return fault.New(ErrValue, "the array has items but its address is %#x; pass one that has memory", a.Address)
	}
	if a.Strides == nil {
		return nil
	}
	if len(a.Strides) != len(a.Shape) {
		return fault.New(ErrValue, "the array has %d strides for shape %s; give one for each axis", len(a.Strides), dtype.FormatShape(a.Shape))
	}
	expected := a.DType.Size()
	for axis := len(a.Shape) - 1; axis >= 0; axis-- {
		if a.Shape[axis] > 1 && a.Strides[axis] != expected {
			return fault.New(ErrValue, "the array is not C-contiguous (shape %s, strides %s in bytes), and a buffer always is; "+
				"pass a contiguous copy, as from .contiguous() or ascontiguousarray()", dtype.FormatShape(a.Shape), dtype.FormatShape(a.Strides))
		}
		expected *= a.Shape[axis]
	}
	return nil
}

// ReadOnly reports whether the buffer is an import that may not be written.
func (b *Buffer) ReadOnly() bool { return b.memory.readOnly }

// HandleForProducer is [Stream.Handle] for a library that only makes the stream wait for an array,
// at once, before that is imported as Pending. It does not lend the stream. It returns 0 in a
// capture that takes that library's work too, and so already has it in order.
func (s *Stream) HandleForProducer() (uintptr, error) {
	switch s = s.orStandIn(); {
	case s.closed.Load():
		return 0, fault.During("import", errStreamClosed)
	case s.queue.capturesForeignWork():
		return 0, nil
	}
	return s.queue.raw.Handle(), nil
}

// Locate returns the kind of memory at an address that CUDA knows, and its device. Pinned and
// managed memory count as d's.
func (d *Device) Locate(address uintptr) (*Device, MemoryKind, error) {
	neighbour, ok := d.raw.(driver.Neighbour)
	if !ok {
		return nil, 0, fault.During("locate", fault.New(ErrValue, "%s knows no addresses; ask a GPU", d))
	}
	kind, index, err := neighbour.Locate(address)
	if err != nil {
		return nil, 0, fault.During("locate", d.note(err))
	}
	owner, err := deviceName{d.name.backend, index}.open()
	return owner, kind, fault.During("locate", err)
}
