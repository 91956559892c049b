package xpuruntime

import (
	"encoding/binary"
	"math"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/signature"
)

// A usualArg is what a parameter is mostly given, in a form that takes a few instructions to check.
// It only ever accepts: any other argument, right or wrong, goes to packArg.
type usualArg struct {
	kind  argKind // neverArg if there is no short way
	store argStore
	write bool

	offset, align int32
	item          DType  // of a buffer
	least, span   uint64 // the bits of a number are at most span above least
}

const neverArg = unsupportedArg + 1

type argStore uint8

const (
	storeAddress argStore = iota
	storeSingle
	store32Bits
	store64Bits
)

func usualArgOf(p *signature.Param) usualArg {
	u := usualArg{kind: neverArg, offset: int32(p.Offset), align: int32(p.Align)}
	switch {
	case p.Pointer:
		u.kind, u.store, u.write = bufferArg, storeAddress, !p.Const
		for _, item := range [...]DType{Float32, Float64, Float16, BFloat16, Int32, Int64, Uint8, Uint32} {
			if pointsTo(p, item) {
				u.item = item
				break
			}
		}
	case p.Lanes != 1:
	case p.Scalar == signature.Float32:
		u.kind, u.store = floatArg, storeSingle
	case p.Scalar == signature.Float64:
		u.kind, u.store, u.span = floatArg, store64Bits, math.MaxUint64
	case p.Scalar == signature.Int32, p.Scalar == signature.Uint32, p.Scalar == signature.Int64, p.Scalar == signature.Uint64:
		least, most := integerRange(p.Scalar, p.Size)
		u.kind, u.store, u.least, u.span = intArg, store32Bits, uint64(least), min(most, math.MaxInt64)-uint64(least)
		if p.Size == 8 {
			u.store = store64Bits
		}
	}
	return u
}

// packUsual packs arguments from index on, and returns the index of the first that is not usual.
// The operands have room for one from each.
func (w *work) packUsual(d *Device, usual []usualArg, args []Arg, index int) int {
	for args = args[:len(usual)]; index < len(usual); index++ {
		u, arg := &usual[index], &args[index]
		if arg.kind != u.kind {
			break
		}
		bits := arg.bits
		if u.store == storeAddress {
			b := (*Buffer)(arg.ref)
			bits = uint64(b.address())
			if b.memory.device != d || b.dtype != u.item || bits&uint64(u.align-1) != 0 {
				break
			}
			w.addOperand().set(b, u.write, u.offset, u.align)
		} else if u.store == storeSingle {
			value := math.Float64frombits(bits)
			if !(math.Abs(value) <= math.MaxFloat32) {
				break
			}
			bits = uint64(math.Float32bits(float32(value)))
		} else if bits-u.least > u.span {
			break
		}
		if dst := w.launch.Args[u.offset:]; u.store == storeSingle || u.store == store32Bits {
			binary.NativeEndian.PutUint32(dst, uint32(bits))
		} else {
			binary.NativeEndian.PutUint64(dst, bits)
		}
	}
	return index
}
