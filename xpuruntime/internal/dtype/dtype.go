package dtype

import (
	"sync"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/signature"
)

// Type is the type of a buffer's items. Equal types compare equal. The zero Type is invalid.
type Type struct{ facts *facts }

type facts struct {
	name   string
	size   int
	scalar signature.Scalar // what a kernel sees each part of an item as: Void if it is opaque
}

var interned sync.Map // from key to Type

type key struct {
	name   string
	size   int
	opaque bool
}

// The types that kernels have scalars for, under NumPy's names.
var (
	Bool       = intern("bool", 1, signature.Bool)
	Int8       = intern("int8", 1, signature.Int8)
	Uint8      = intern("uint8", 1, signature.Uint8)
	Int16      = intern("int16", 2, signature.Int16)
	Uint16     = intern("uint16", 2, signature.Uint16)
	Int32      = intern("int32", 4, signature.Int32)
	Uint32     = intern("uint32", 4, signature.Uint32)
	Int64      = intern("int64", 8, signature.Int64)
	Uint64     = intern("uint64", 8, signature.Uint64)
	Float16    = intern("float16", 2, signature.Float16)
	BFloat16   = intern("bfloat16", 2, signature.BFloat16)
	Float32    = intern("float32", 4, signature.Float32)
	Float64    = intern("float64", 8, signature.Float64)
	Complex64  = intern("complex64", 8, signature.Float32)
	Complex128 = intern("complex128", 16, signature.Float64)
)

func intern(name string, size int, scalar signature.Scalar) Type {
	t, _ := interned.LoadOrStore(key{name, size, scalar == signature.Void}, Type{&facts{name, size, scalar}})
	return t.(Type)
}

// Named returns the type with that name and item size in bytes. Any name but those above
// gives a struct, which kernels take as void* or as a pointer to a struct of that size.
func Named(name string, size int) Type { return intern(name, size, signature.Struct) }

// Opaque is [Named] for items without fields, such as strings or 8-bit floats. Kernels take
// them as void* or as a pointer to a struct of any size.
func Opaque(name string, size int) Type {
	if known, found := interned.Load(key{name: name, size: size}); found && known.(Type).facts.scalar != signature.Struct {
		return known.(Type)
	}
	return intern(name, size, signature.Void)
}

// Size returns the bytes of one item.
func (t Type) Size() int {
	if t.facts == nil {
		return 0
	}
	return t.facts.size
}

func (t Type) String() string {
	if t.facts == nil {
		return "invalid"
	}
	return t.facts.name
}

func (t Type) IsComplex() bool { return t == Complex64 || t == Complex128 }

func (t Type) HasFields() bool { return t.facts.scalar == signature.Struct || t.IsComplex() }

// Scalar returns what a kernel sees each part of an item as.
func (t Type) Scalar() signature.Scalar { return t.facts.scalar }
