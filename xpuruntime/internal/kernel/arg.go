package kernel

import (
	"math"
	"strconv"
	"sync"
	"unsafe"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/memory"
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
	tensorMapArg
	unsupportedArg
)

// Arg is what xpuruntime.Arg stands for.
type Arg struct {
	kind argKind
	bits uint64         // the value of a number, or the length of what ref points to
	ref  unsafe.Pointer // by kind: a Buffer, a Param, a TensorMap, or the first of some Args or bytes
}

func NilArg() Arg { return Arg{} }

func BufferArg(b *memory.Buffer) Arg {
	if b == nil {
		return Arg{}
	}
	return Arg{kind: bufferArg, ref: unsafe.Pointer(b)}
}

func BoolArg(value bool) Arg {
	if value {
		return Arg{kind: boolArg, bits: 1}
	}
	return Arg{kind: boolArg}
}

func IntArg(value int64) Arg { return Arg{kind: intArg, bits: uint64(value)} }

func UintArg(value uint64) Arg { return Arg{kind: uintArg, bits: value} }

func FloatArg(value float64) Arg { return Arg{kind: floatArg, bits: math.Float64bits(value)} }

func HugeIntArg(approximately float64) Arg {
	return Arg{kind: hugeIntArg, bits: math.Float64bits(approximately)}
}

func VectorArg(elements []Arg) Arg {
	return Arg{kind: vectorArg, bits: uint64(len(elements)), ref: unsafe.Pointer(unsafe.SliceData(elements))}
}

func StructArg(bytes []byte) Arg {
	return Arg{kind: structArg, bits: uint64(len(bytes)), ref: unsafe.Pointer(unsafe.SliceData(bytes))}
}

func ParamArg(p *Param) Arg {
	if p == nil {
		return Arg{}
	}
	return Arg{kind: paramArg, ref: unsafe.Pointer(p)}
}

func TensorMapArg(m *TensorMap) Arg {
	if m == nil {
		return Arg{}
	}
	return Arg{kind: tensorMapArg, ref: unsafe.Pointer(m)}
}

func UnsupportedArg(typeName string) Arg {
	return Arg{kind: unsupportedArg, bits: uint64(len(typeName)), ref: unsafe.Pointer(unsafe.StringData(typeName))}
}

func (a Arg) elements() []Arg { return unsafe.Slice((*Arg)(a.ref), a.bits) }

func (a Arg) bytes() []byte { return unsafe.Slice((*byte)(a.ref), a.bits) }

func (a Arg) isNumber() bool { return a.kind >= boolArg && a.kind <= hugeIntArg }

func (a Arg) isFreedBuffer() bool {
	return a.kind == bufferArg && (*memory.Buffer)(a.ref).Closed() || a.kind == tensorMapArg && (*TensorMap)(a.ref).buffer.Closed()
}

var vectorOf = fault.Spell("a vector of ", "a tuple of ")

// describe names what the caller gave, for an error.
func (a Arg) describe() string {
	switch a.kind {
	case bufferArg:
		return "a buffer of " + (*memory.Buffer)(a.ref).DType().String()
	case unsupportedArg:
		return "a value of type " + string(a.bytes())
	case vectorArg:
		if len(a.elements()) == 2 { // Python's complex number arrives as its two parts
			return fault.Spell("", "a complex number or ") + vectorOf + "2"
		}
		return vectorOf + strconv.Itoa(len(a.elements()))
	}
	return [...]string{
		nilArg: "a null pointer", boolArg: "a bool", intArg: "an integer", uintArg: "an integer", floatArg: "a float",
		hugeIntArg: "an integer", structArg: "a struct", paramArg: "a Param", tensorMapArg: "a TensorMap",
	}[a.kind]
}

// Param is what xpuruntime.Param stands for.
type Param struct {
	mu    sync.Mutex
	value Arg
}

func (p *Param) Set(value Arg) error {
	if !value.isNumber() {
		return fault.During("set Param", fault.New(fault.Type, "a Param holds a number, not %s", value.describe()))
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.value = value
	return nil
}

func (p *Param) Get() Arg {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.value
}
