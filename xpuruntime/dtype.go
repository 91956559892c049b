package xpuruntime

import (
	"sync"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/signature"
)

// DType is the type of a buffer's items. Equal types compare equal. The zero DType is invalid.
type DType struct{ facts *dtypeFacts }

type dtypeFacts struct {
	name   string
	size   int
	scalar signature.Scalar // what a kernel sees each part of an item as: Void if it is opaque
}

var dtypes sync.Map // from dtypeKey to DType

type dtypeKey struct {
	name   string
	size   int
	opaque bool
}

// The types that kernels have scalars for, under NumPy's names.
var (
	Bool       = internDType("bool", 1, signature.Bool)
	Int8       = internDType("int8", 1, signature.Int8)
	Uint8      = internDType("uint8", 1, signature.Uint8)
	Int16      = internDType("int16", 2, signature.Int16)
	Uint16     = internDType("uint16", 2, signature.Uint16)
	Int32      = internDType("int32", 4, signature.Int32)
	Uint32     = internDType("uint32", 4, signature.Uint32)
	Int64      = internDType("int64", 8, signature.Int64)
	Uint64     = internDType("uint64", 8, signature.Uint64)
	Float16    = internDType("float16", 2, signature.Float16)
	BFloat16   = internDType("bfloat16", 2, signature.BFloat16)
	Float32    = internDType("float32", 4, signature.Float32)
	Float64    = internDType("float64", 8, signature.Float64)
	Complex64  = internDType("complex64", 8, signature.Float32)
	Complex128 = internDType("complex128", 16, signature.Float64)
)

func internDType(name string, size int, scalar signature.Scalar) DType {
	dtype, _ := dtypes.LoadOrStore(dtypeKey{name, size, scalar == signature.Void}, DType{&dtypeFacts{name, size, scalar}})
	return dtype.(DType)
}

// DTypeNamed returns the type with that name and item size in bytes. Any name but those above
// gives a struct, which kernels take as void* or as a pointer to a struct of that size.
func DTypeNamed(name string, size int) DType { return internDType(name, size, signature.Struct) }

// OpaqueDType is [DTypeNamed] for items without fields, such as strings or 8-bit floats. Kernels take
// them as void* or as a pointer to a struct of any size.
func OpaqueDType(name string, size int) DType {
	if known, found := dtypes.Load(dtypeKey{name: name, size: size}); found && known.(DType).facts.scalar != signature.Struct {
		return known.(DType)
	}
	return internDType(name, size, signature.Void)
}

// Size returns the bytes of one item.
func (t DType) Size() int {
	if t.facts == nil {
		return 0
	}
	return t.facts.size
}

func (t DType) String() string {
	if t.facts == nil {
		return "invalid"
	}
	return t.facts.name
}

func (t DType) isComplex() bool { return t == Complex64 || t == Complex128 }

func (t DType) hasFields() bool { return t.facts.scalar == signature.Struct || t.isComplex() }

// Number is a Go type that has a [DType].
type Number interface {
	bool | int8 | uint8 | int16 | uint16 | int32 | uint32 | int64 | uint64 | float32 | float64 | complex64 | complex128
}

// DTypeOf returns the [DType] of T.
func DTypeOf[T Number]() DType {
	switch any(*new(T)).(type) {
	case bool:
		return Bool
	case int8:
		return Int8
	case uint8:
		return Uint8
	case int16:
		return Int16
	case uint16:
		return Uint16
	case int32:
		return Int32
	case uint32:
		return Uint32
	case int64:
		return Int64
	case uint64:
		return Uint64
	case float32:
		return Float32
	case float64:
		return Float64
	case complex64:
		return Complex64
	}
	return Complex128
}
