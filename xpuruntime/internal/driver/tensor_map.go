package driver

import "github.com/xpuruntime/xpuruntime/xpuruntime/internal/signature"

// TensorMap is a CUtensorMap: what a kernel needs to copy boxes of a tensor. Only its device can read it.
type TensorMap = [128]byte

// Tiling is a contiguous tensor and the box in which it is copied, within CUDA's limits.
type Tiling struct {
	Shape, Box []int // from the outermost axis
	ItemSize   int
	Scalar     signature.Scalar // of an item
	Swizzle    int              // in bytes, or 0
	FillNaN    bool             // what lies outside the tensor reads as NaN, and not as 0
}

// A TensorMapper is a Device that makes tensor maps. Their addresses are multiples of 16.
type TensorMapper interface {
	EncodeTensorMap(out *TensorMap, address uintptr, t *Tiling) error
	MoveTensorMap(m *TensorMap, address uintptr) error
}

// A TensorReader is a Function that may be known to write through no tensor map.
type TensorReader interface {
	OnlyReadsTensors() bool
}
