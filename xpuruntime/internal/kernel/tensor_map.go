package kernel

import (
	"cmp"
	"encoding/binary"
	"slices"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/dtype"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/hazard"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/memory"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/queue"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/signature"
)

// TensorMap is what xpuruntime.TensorMap stands for.
type TensorMap struct {
	buffer  *memory.Buffer
	address uintptr // that is encoded
	encoded driver.TensorMap
}

// CUDA's limits on a tensor map.
const (
	maxTensorAxes   = 5
	maxTensorExtent = 1 << 32
	maxBoxExtent    = 256
	tensorAlignment = 16 // of its address, its rows and the box's rows
	mapAlignment    = 64 // of the descriptor itself
)

func NewTensorMap(b *memory.Buffer, box []int, swizzle int, fillNaN bool) (_ *TensorMap, err error) {
	defer fault.Name("TensorMap", &err)
	if b == nil {
		return nil, fault.Nil("buffer")
	}
	if b.Closed() {
		return nil, memory.ErrBufferFreed
	}
	tiling := driver.Tiling{Shape: b.Extents(), Box: box, ItemSize: b.DType().Size(), Swizzle: swizzle, FillNaN: fillNaN}
	if !b.DType().IsComplex() {
		tiling.Scalar = b.DType().Scalar()
	}
	if err := cmp.Or(checkTensor(b, &tiling), checkBox(&tiling, b.Device())); err != nil {
		return nil, err
	}
	mapper, ok := b.Device().Raw().(driver.TensorMapper)
	if !ok {
		return nil, fault.New(fault.Value, "%s has no tensor maps", b.Device())
	}
	m := &TensorMap{buffer: b, address: b.Pointer()}
	if err := b.Device().Note(mapper.EncodeTensorMap(&m.encoded, m.address, &tiling)); err != nil {
		return nil, err
	}
	return m, nil
}

func (m *TensorMap) Buffer() *memory.Buffer { return m.buffer }

func checkTensor(b *memory.Buffer, t *driver.Tiling) error {
	floats := []signature.Scalar{signature.Float16, signature.BFloat16, signature.Float32, signature.Float64}
	switch axes := len(t.Shape); {
	case !slices.Contains([]int{1, 2, 4, 8}, t.ItemSize):
		return fault.New(fault.Type, "an item of %s has %d bytes, and not 1, 2, 4 or 8; map a view of smaller items", b.DType(), t.ItemSize)
	case t.FillNaN && !slices.Contains(floats, t.Scalar):
		return fault.New(fault.Value, "%s has no NaN to fill with; fill with zero", b.DType())
	case axes < 1 || axes > maxTensorAxes || slices.Min(t.Shape) < 1 || slices.Max(t.Shape) > maxTensorExtent:
		return fault.New(fault.Value, "the buffer has shape %s; reshape it to between 1 and %d axes, each of 1 to 2^32 items",
			dtype.FormatShape(t.Shape), maxTensorAxes)
	case axes > 1 && t.Shape[axes-1]*t.ItemSize%tensorAlignment != 0:
		return fault.New(fault.Value, "a row of the buffer has %d bytes; pad its last axis to a multiple of %d bytes",
			t.Shape[axes-1]*t.ItemSize, tensorAlignment)
	case b.Pointer()%tensorAlignment != 0:
		return memory.ErrMisaligned(tensorAlignment)
	}
	return nil
}

func checkBox(t *driver.Tiling, d *queue.Device) error {
	if len(t.Box) == 0 || len(t.Box) != len(t.Shape) || slices.Min(t.Box) < 1 || slices.Max(t.Box) > maxBoxExtent {
		return fault.New(fault.Value, "the box is %s; give an extent of 1 to %d for each axis of shape %s",
			dtype.FormatShape(t.Box), maxBoxExtent, dtype.FormatShape(t.Shape))
	}
	bytes := t.ItemSize
	for _, extent := range t.Box {
		bytes *= extent
	}
	switch row := t.Box[len(t.Box)-1] * t.ItemSize; {
	case row%tensorAlignment != 0:
		return fault.New(fault.Value, "a row of the box has %d bytes; make its last extent a multiple of %d bytes", row, tensorAlignment)
	case !slices.Contains([]int{0, 32, 64, 128}, t.Swizzle):
		return fault.New(fault.Value, "swizzle is %d; give 32, 64 or 128 bytes, or none", t.Swizzle)
	case t.Swizzle != 0 && row > t.Swizzle:
		return fault.New(fault.Value, "a row of the box has %d bytes, more than the swizzle's %d; shorten its last extent", row, t.Swizzle)
	case bytes > d.Info().MaxSharedMemory:
		return fault.New(fault.Value, "the box has %d bytes, and a block only %d of shared memory; use a smaller box", bytes, d.Info().MaxSharedMemory)
	}
	return nil
}

// packTensorMap counts the map as a read of its buffer if the kernel stores through none. Otherwise nothing
// says which of its maps the kernel writes.
func (w *Call) packTensorMap(operands *memory.Operands, d *queue.Device, p *signature.Param, m *TensorMap) error {
	if p.Scalar != signature.Struct || p.Size != len(m.encoded) {
		return errMismatch("a value of the parameter's type", TensorMapArg(m))
	}
	if p.Align < mapAlignment {
		return fault.New(fault.Type, "a TensorMap must be aligned to %d bytes; declare it const __grid_constant__ CUtensorMap", mapAlignment)
	}
	if err := m.buffer.CheckOn(d); err != nil {
		return err
	}
	reader, ok := w.Launch.Function.(driver.TensorReader)
	writes := !(ok && reader.OnlyReadsTensors()) && !m.buffer.Allocation().ReadOnly()
	o := operands.Touch(m.buffer, writes)
	if o.Slot, o.Align = int32(p.Offset), tensorAlignment; writes {
		o.Mode = hazard.Possible
	}
	copy(w.Launch.Args[p.Offset:], m.encoded[:])
	if o.Address() != m.address { // sharing has moved the buffer
		return w.Kernel.Repack(w.Launch.Args, o, d)
	}
	return nil
}

// AddressBytes returns the part of packed arguments that holds an operand's address: a pointer, or a tensor map.
func (k *Kernel) AddressBytes(args []byte, o *memory.Operand) []byte {
	params := k.parameters.Params
	i, _ := slices.BinarySearchFunc(params, int(o.Slot), func(p signature.Param, slot int) int { return cmp.Compare(p.Offset, slot) })
	return args[o.Slot:][:params[i].PackedSize()]
}

// Repack writes an operand's present address into the packed arguments of a launch on d.
func (k *Kernel) Repack(args []byte, o *memory.Operand, d *queue.Device) error {
	packed := k.AddressBytes(args, o)
	if len(packed) == addressSize {
		binary.NativeEndian.PutUint64(packed, uint64(o.Address()))
		return nil
	}
	return d.Note(d.Raw().(driver.TensorMapper).MoveTensorMap((*driver.TensorMap)(packed), o.Address()))
}
