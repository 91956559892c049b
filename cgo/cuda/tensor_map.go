package cuda

/*
#cgo noescape encode_tensor_map
#cgo nocallback encode_tensor_map
#cgo noescape move_tensor_map
#cgo nocallback move_tensor_map
#include <string.h>

#include "call.h"

// The driver wants the descriptor aligned, which the caller's bytes need not be.
static int encode_tensor_map(Handle context, unsigned char* out, int type, unsigned rank, Handle address, const uint64_t* extents,
                             const uint64_t* strides, const uint32_t* box, int swizzle, int fill) {
  TensorMap map = {0};
  const uint32_t steps[] = {1, 1, 1, 1, 1};
  TRY(GUARDED(context, CU(cuTensorMapEncodeTiled)(&map, type, rank, address, extents, strides, box, steps,
                                                  TENSOR_NOT_INTERLEAVED, swizzle, TENSOR_L2_PROMOTION_128, fill)));
  memcpy(out, &map, sizeof map);
  return STATUS_OK;
}

static int move_tensor_map(Handle context, unsigned char* bytes, Handle address) {
  TensorMap map;
  memcpy(&map, bytes, sizeof map);
  TRY(GUARDED(context, CU(cuTensorMapReplaceAddress)(&map, address)));
  memcpy(bytes, &map, sizeof map);
  return STATUS_OK;
}
*/
import "C"

// TensorMap is a CUtensorMap.
type TensorMap = [C.sizeof_TensorMap]byte

// TensorType is a CUtensorMapDataType.
type TensorType int

// The types of item.
const (
	TensorUint8 TensorType = iota
	TensorUint16
	TensorUint32
	TensorInt32
	TensorUint64
	TensorInt64
	TensorFloat16
	TensorFloat32
	TensorFloat64
	TensorBFloat16
)

// Tiling is a tensor and the box in which it is copied. The axes run from the innermost.
type Tiling struct {
	Type    TensorType
	Rank    int
	Extents [5]uint64
	Strides [5]uint64 // in bytes, from the second axis
	Box     [5]uint32
	Swizzle int // a CUtensorMapSwizzle
	Fill    int // a CUtensorMapFloatOOBfill
}

// EncodeTensorMap describes the tensor at an address.
func (c Context) EncodeTensorMap(out *TensorMap, address uintptr, t *Tiling) Status {
	return Status(C.encode_tensor_map(C.Handle(c), cBytes(out[:]), C.int(t.Type), C.unsigned(t.Rank), C.Handle(address),
		(*C.uint64_t)(&t.Extents[0]), (*C.uint64_t)(&t.Strides[0]), (*C.uint32_t)(&t.Box[0]), C.int(t.Swizzle), C.int(t.Fill)))
}

// MoveTensorMap gives a descriptor another address.
func (c Context) MoveTensorMap(m *TensorMap, address uintptr) Status {
	return Status(C.move_tensor_map(C.Handle(c), cBytes(m[:]), C.Handle(address)))
}
