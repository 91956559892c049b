package cuda

import (
	"math/bits"

	cu "github.com/xpuruntime/xpuruntime/cgo/cuda"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/signature"
)

// The type matters to a copy that reduces, and to the fill. Any other item is copied as an unsigned one.
var (
	tensorTypes = map[signature.Scalar]cu.TensorType{
		signature.Int32: cu.TensorInt32, signature.Int64: cu.TensorInt64, signature.Float16: cu.TensorFloat16,
		signature.BFloat16: cu.TensorBFloat16, signature.Float32: cu.TensorFloat32, signature.Float64: cu.TensorFloat64,
	}
	unsignedTypes = map[int]cu.TensorType{1: cu.TensorUint8, 2: cu.TensorUint16, 4: cu.TensorUint32, 8: cu.TensorUint64}
)

func (d *device) EncodeTensorMap(out *driver.TensorMap, address uintptr, t *driver.Tiling) error {
	if d.gpu.Attribute(cu.TensorMaps) == 0 {
		return fault.New(fault.Value, "%s has no tensor memory accelerator; use a GPU of compute capability 9.0 or later", d.info.Name)
	}
	tiling := cu.Tiling{Type: unsignedTypes[t.ItemSize], Rank: len(t.Shape), Swizzle: bits.Len(uint(t.Swizzle / 32))}
	if typed, ok := tensorTypes[t.Scalar]; ok {
		tiling.Type = typed
	}
	if t.FillNaN {
		tiling.Fill = 1
	}
	stride := uint64(t.ItemSize)
	for i := range tiling.Rank {
		axis := tiling.Rank - 1 - i
		stride *= uint64(t.Shape[axis])
		tiling.Extents[i], tiling.Strides[i], tiling.Box[i] = uint64(t.Shape[axis]), stride, uint32(t.Box[axis])
	}
	return check(d.context().EncodeTensorMap(out, address, &tiling), "encoding a tensor map")
}

func (d *device) MoveTensorMap(m *driver.TensorMap, address uintptr) error {
	return check(d.context().MoveTensorMap(m, address), "moving a tensor map")
}

func (f *function) OnlyReadsTensors() bool { return !f.traits.StoresTensors }
