package xpuruntime

import (
	"math"
	"reflect"
	"strconv"
	"sync"
	"unsafe"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
)

type argKind uint8

const (
	nilArg argKind = iota
	bufferArg
	boolArg
	intArg
	uintArg
	floatArg
	hugeIntArg
	vectorArg
	structArg
	paramArg
	unsupportedArg
)

// Arg is a kernel argument that has yet to be checked against a parameter. The zero Arg is nil.
type Arg struct {
	kind argKind
	bits uint64         // the value of a number, or the length of what ref points to
	ref  unsafe.Pointer // by kind: a Buffer, a Param, or the first of some Args or bytes
}

// NilArg returns a null pointer.
func NilArg() Arg { return Arg{} }

// BufferArg returns a pointer to b, or a null one if b is nil.
func BufferArg(b *Buffer) Arg {
	if b == nil {
		return Arg{}
	}
	return Arg{kind: bufferArg, ref: unsafe.Pointer(b)}
}

// BoolArg returns a truth value.
func BoolArg(value bool) Arg {
	if value {
		return Arg{kind: boolArg, bits: 1}
	}
	return Arg{kind: boolArg}
}

// IntArg returns an integer, for any parameter that it fits.
func IntArg(value int64) Arg { return Arg{kind: intArg, bits: uint64(value)} }

// UintArg returns an integer, for any parameter that it fits.
func UintArg(value uint64) Arg { return Arg{kind: uintArg, bits: value} }

// FloatArg returns a number for a floating-point parameter of any width.
func FloatArg(value float64) Arg { return Arg{kind: floatArg, bits: math.Float64bits(value)} }

// HugeIntArg returns an integer beyond 64 bits, which only a floating-point parameter takes.
func HugeIntArg(approximately float64) Arg {
	return Arg{kind: hugeIntArg, bits: math.Float64bits(approximately)}
}

// VectorArg returns a vector, such as a float4, of numbers.
func VectorArg(lanes []Arg) Arg {
	return Arg{kind: vectorArg, bits: uint64(len(lanes)), ref: unsafe.Pointer(unsafe.SliceData(lanes))}
}

// StructArg returns a struct, as its bytes.
func StructArg(bytes []byte) Arg {
	return Arg{kind: structArg, bits: uint64(len(bytes)), ref: unsafe.Pointer(unsafe.SliceData(bytes))}
}

// ParamArg returns the value that p has at the launch, or at each replay of a captured launch.
func ParamArg(p *Param) Arg {
	if p == nil {
		return Arg{}
	}
	return Arg{kind: paramArg, ref: unsafe.Pointer(p)}
}

// UnsupportedArg stands for a value of a type that no parameter takes, so that a binding gets the
// same error as for any other mismatch.
func UnsupportedArg(typeName string) Arg {
	return Arg{kind: unsupportedArg, bits: uint64(len(typeName)), ref: unsafe.Pointer(unsafe.StringData(typeName))}
}

func (a Arg) lanes() []Arg  { return unsafe.Slice((*Arg)(a.ref), a.bits) }
func (a Arg) bytes() []byte { return unsafe.Slice((*byte)(a.ref), a.bits) }

func (a Arg) isNumber() bool { return a.kind >= boolArg && a.kind <= hugeIntArg }

func (a Arg) isFreedBuffer() bool { return a.kind == bufferArg && (*Buffer)(a.ref).Closed() }

// describe names what the caller gave, for an error.
func (a Arg) describe() string {
	switch a.kind {
	case bufferArg:
		return "a buffer of " + (*Buffer)(a.ref).dtype.String()
	case unsupportedArg:
		return "a value of type " + string(a.bytes())
	case vectorArg:
		if len(a.lanes()) == 2 { // a complex number arrives as its two parts
			return "a complex number or a tuple of 2"
		}
		return "a tuple of " + strconv.Itoa(len(a.lanes()))
	}
	return [...]string{
		nilArg: "a null pointer", boolArg: "a bool", intArg: "an integer", uintArg: "an integer", floatArg: "a float",
		hugeIntArg: "an integer", structArg: "a struct", paramArg: "a Param",
	}[a.kind]
}

func argOf(value any) Arg {
	switch v := value.(type) {
	case nil:
		return NilArg()
	case Arg:
		return v
	case *Buffer:
		return BufferArg(v)
	case *Param:
		return ParamArg(v)
	case []byte:
		return StructArg(v)
	case []any:
		lanes := make([]Arg, len(v))
		for i := range v {
			lanes[i] = argOf(v[i])
		}
		return VectorArg(lanes)
	}
	switch v := reflect.ValueOf(value); {
	case v.CanInt():
		return IntArg(v.Int())
	case v.CanUint():
		return UintArg(v.Uint())
	case v.CanFloat():
		return FloatArg(v.Float())
	case v.Kind() == reflect.Bool:
		return BoolArg(v.Bool())
	default:
		return UnsupportedArg(v.Type().String())
	}
}

// Param is a number that a graph's kernels read anew at each replay. A replay keeps the value that
// the Param had when it was queued.
type Param struct {
	mu    sync.Mutex
	value Arg
}

// NewParam returns a Param that holds a number.
func NewParam(value Arg) (*Param, error) {
	p := &Param{}
	if err := p.Set(value); err != nil {
		return nil, err
	}
	return p, nil
}

// Set changes the number. The next launch or replay checks it against the kernels that take it.
func (p *Param) Set(value Arg) error {
	if !value.isNumber() {
		return fault.During("set Param", fault.New(ErrType, "a Param holds a number, not %s", value.describe()))
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.value = value
	return nil
}

func (p *Param) get() Arg {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.value
}
