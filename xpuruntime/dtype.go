package xpuruntime

import (
	"reflect"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/dtype"
)

// DType is the type of a buffer's items. Equal types compare equal. The zero DType is invalid.
type DType dtype.Type

// Size returns the bytes of one item.
func (t DType) Size() int { return t.impl().Size() }

func (t DType) String() string { return t.impl().String() }

// The types that kernels have scalars for, under NumPy's names.
var (
	Bool       = DType(dtype.Bool)
	Int8       = DType(dtype.Int8)
	Uint8      = DType(dtype.Uint8)
	Int16      = DType(dtype.Int16)
	Uint16     = DType(dtype.Uint16)
	Int32      = DType(dtype.Int32)
	Uint32     = DType(dtype.Uint32)
	Int64      = DType(dtype.Int64)
	Uint64     = DType(dtype.Uint64)
	Float16    = DType(dtype.Float16)
	BFloat16   = DType(dtype.BFloat16)
	Float32    = DType(dtype.Float32)
	Float64    = DType(dtype.Float64)
	Complex64  = DType(dtype.Complex64)
	Complex128 = DType(dtype.Complex128)
)

// DTypeNamed returns the type with that name and item size in bytes. Any name but those above
// gives a struct, which kernels take as void* or as a pointer to a struct of that size.
func DTypeNamed(name string, size int) DType { return DType(dtype.Named(name, size)) }

// OpaqueDType is [DTypeNamed] for items without fields, such as strings or 8-bit floats. Kernels take
// them as void* or as a pointer to a struct of any size.
func OpaqueDType(name string, size int) DType { return DType(dtype.Opaque(name, size)) }

// Number is a Go type that has a [DType].
type Number interface {
	bool | int8 | uint8 | int16 | uint16 | int32 | uint32 | int64 | uint64 | float32 | float64 | complex64 | complex128
}

// DTypeOf returns the [DType] of T.
func DTypeOf[T Number]() DType { return dtypeOfKind[reflect.TypeFor[T]().Kind()] }

var dtypeOfKind = [...]DType{
	reflect.Bool: Bool,
	reflect.Int8: Int8, reflect.Int16: Int16, reflect.Int32: Int32, reflect.Int64: Int64,
	reflect.Uint8: Uint8, reflect.Uint16: Uint16, reflect.Uint32: Uint32, reflect.Uint64: Uint64,
	reflect.Float32: Float32, reflect.Float64: Float64,
	reflect.Complex64: Complex64, reflect.Complex128: Complex128,
}
