package kernel

import (
	"encoding/binary"
	"math"
	"slices"
	"strconv"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/dtype"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/hazard"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/memory"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/queue"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/signature"
)

// A ParamUse says which argument of a launch is a Param.
type ParamUse struct {
	Param *Param
	Index int
}

func (w *Call) packArg(operands *memory.Operands, d *queue.Device, p *signature.Param, index int, arg Arg) error {
	if p.Pointer {
		return w.packPointer(operands, d, p, arg)
	}
	if word, ok := commonWord(p, arg); ok {
		binary.NativeEndian.PutUint32(w.Launch.Args[p.Offset:], word)
		return nil
	}
	if arg.kind == tensorMapArg {
		return w.packTensorMap(operands, d, p, (*TensorMap)(arg.ref))
	}
	if arg.kind == paramArg {
		w.Params = append(w.Params, ParamUse{(*Param)(arg.ref), index})
		arg = (*Param)(arg.ref).Get()
	}
	err := PackValue(w.Launch.Args[p.Offset:], p, arg)
	if p.Size >= addressSize && p.Scalar != signature.Float32 && p.Scalar != signature.Float64 {
		w.Addresses = AppendAddresses(w.Addresses, w.Launch.Args[p.Offset:][:p.Size])
	}
	return err
}

// commonWord spares the commonest numbers the calls of PackValue: an int or a float that is in range.
func commonWord(p *signature.Param, arg Arg) (word uint32, ok bool) {
	if p.Scalar == signature.Float32 {
		value := math.Float64frombits(arg.bits)
		return math.Float32bits(float32(value)), p.Lanes == 1 && arg.kind == floatArg && math.Abs(value) <= math.MaxFloat32
	}
	return uint32(arg.bits), p.Scalar == signature.Int32 && p.Lanes == 1 && arg.kind == intArg && arg.bits <= math.MaxInt32
}

// AppendAddress adds a number if it may be an address.
func AppendAddress(addresses []uintptr, number Arg) []uintptr {
	if (number.kind == intArg || number.kind == uintArg) && memory.MayBeAddress(number.bits) {
		return append(addresses, uintptr(number.bits))
	}
	return addresses
}

// AppendAddresses adds the words of an argument that may be addresses.
func AppendAddresses(addresses []uintptr, argument []byte) []uintptr {
	for ; len(argument) >= addressSize; argument = argument[addressSize:] {
		if word := binary.NativeEndian.Uint64(argument); memory.MayBeAddress(word) {
			addresses = append(addresses, uintptr(word))
		}
	}
	return addresses
}

// HasAddress reports whether any word of an item may be an address.
func HasAddress(item []byte) bool { return len(AppendAddresses(nil, item)) > 0 }

// NoteStoredLocked tells the call's buffers that their addresses may be stored, if the kernel can write to a
// table of pointers.
func (w *Call) NoteStoredLocked(operands memory.Operands) {
	params := w.Kernel.parameters.Params
	if !slices.ContainsFunc(params, isWritableTable) {
		return
	}
	for _, o := range operands {
		isData := func(p signature.Param) bool {
			return p.Offset == int(o.Slot) && p.Pointer && p.Scalar != signature.Address && !p.Volatile
		}
		if o.Buffer != nil && slices.ContainsFunc(params, isData) {
			o.Buffer.NoteStoredLocked()
		}
	}
}

func isWritableTable(p signature.Param) bool { return p.Scalar == signature.Address && !p.Const }

// NoteStores says what a kernel with such a parameter may store in the argument at slot: its pointers,
// and only there. k may be nil.
func (k *Kernel) NoteStores(use *memory.LocatedUse, slot int32) {
	if k != nil && slices.ContainsFunc(k.parameters.Params, isWritableTable) {
		isThere := func(p signature.Param) bool { return p.Offset == int(slot) && isWritableTable(p) }
		use.StoresAddresses, use.StoresPointers = false, slices.ContainsFunc(k.parameters.Params, isThere)
	}
}

func (k *Kernel) ArgumentError(index int, err error) error {
	cause := err.(*fault.Error)
	return fault.New(cause.Kind, "argument %d (%s): %s", index+1, k.parameters.Params[index], cause.Message)
}

func errMismatch(wanted string, arg Arg) error {
	return fault.New(fault.Type, "expected %s, got %s", wanted, arg.describe())
}

func (w *Call) packPointer(operands *memory.Operands, d *queue.Device, p *signature.Param, arg Arg) error {
	var address uintptr
	switch arg.kind {
	case nilArg:
	case bufferArg:
		b := (*memory.Buffer)(arg.ref)
		if err := b.CheckOn(d); err != nil {
			return err
		}
		if !pointsTo(p, b.DType()) {
			return fault.New(fault.Type, "the buffer's dtype is %s; make it with the parameter's type, or change the parameter", b.DType())
		}
		if !fitsStruct(p, b.DType()) {
			return fault.New(fault.Type, "the struct has %d bytes, but the buffer's dtype %s has %d; "+
				"match its fields and padding, or pass a view of bytes", p.Size, b.DType(), b.DType().Size())
		}
		if address = b.Pointer(); address&uintptr(p.Align-1) != 0 {
			return memory.ErrMisaligned(p.Align)
		}
		o := operands.Touch(b, !p.Const)
		o.Slot, o.Align = int32(p.Offset), int32(p.Align)
		if p.Volatile {
			o.Mode, w.Volatile = hazard.Unordered, true
		}
	default:
		return errMismatch("a buffer", arg)
	}
	binary.NativeEndian.PutUint64(w.Launch.Args[p.Offset:], uint64(address))
	return nil
}

// pointsTo reports whether a pointer parameter takes a buffer of the type.
func pointsTo(p *signature.Param, item dtype.Type) bool {
	switch p.Scalar {
	case signature.Void, signature.Struct:
		return true
	case signature.Char:
		return item == dtype.Int8 || item == dtype.Uint8
	case signature.Address:
		return item == dtype.Uint64 || item == dtype.Int64
	}
	return p.Scalar == item.Scalar() && (p.Lanes == 2 || !item.IsComplex())
}

// fitsStruct reports whether each item that has fields is one of the structs pointed to, if their size is known.
func fitsStruct(p *signature.Param, item dtype.Type) bool {
	return p.Scalar != signature.Struct || p.Size == 0 || !item.HasFields() || item.Size() == p.Size
}

// PackValue writes an argument that is passed by value to the start of dst.
func PackValue(dst []byte, p *signature.Param, arg Arg) error {
	switch {
	case p.Scalar == signature.Struct && p.Lanes == 2 && arg.kind == vectorArg:
		parts := signature.Param{Scalar: signature.Float32, Lanes: 2, Size: p.Size}
		if p.Size == dtype.Complex128.Size() {
			parts.Scalar = signature.Float64
		}
		return PackValue(dst, &parts, arg)
	case p.Scalar == signature.Struct:
		if arg.kind != structArg {
			wanted := fault.Spell("a struct, an array or a []byte", "a structured scalar, a ctypes.Structure or bytes")
			if p.Lanes == 2 {
				wanted = "a complex number, or " + wanted
			}
			return errMismatch(wanted+" of "+strconv.Itoa(p.Size)+" bytes", arg)
		}
		if len(arg.bytes()) != p.Size {
			return fault.New(fault.Type, "the struct has %d bytes, but the value has %d; match its fields and padding", p.Size, len(arg.bytes()))
		}
		copy(dst, arg.bytes())
		return nil
	case p.Lanes == 1 && arg.kind != vectorArg:
		return packNumber(dst[:p.Size], p.Scalar, arg)
	case arg.kind != vectorArg || len(arg.elements()) != p.Lanes:
		if p.Lanes == 1 {
			return errMismatch("a number", arg)
		}
		return errMismatch(vectorOf+strconv.Itoa(p.Lanes)+" numbers", arg)
	}
	width := p.Size / p.Lanes
	for i, element := range arg.elements() {
		if err := packNumber(dst[i*width:][:width], p.Scalar, element); err != nil {
			return err
		}
	}
	return nil
}

// PackItem converts a number to an item that fills dst, of a type that kernels have scalars for.
func PackItem(dst []byte, item dtype.Type, arg Arg) error {
	p := signature.Param{Scalar: item.Scalar(), Size: item.Size(), Lanes: 1}
	if item.IsComplex() {
		if p.Lanes = 2; arg.kind != vectorArg {
			arg = VectorArg([]Arg{arg, IntArg(0)})
		}
	}
	return PackValue(dst, &p, arg)
}

// packNumber converts arg to a scalar that fills dst. It rounds to a float, but never to an integer.
func packNumber(dst []byte, scalar signature.Scalar, arg Arg) (err error) {
	var bits uint64
	switch scalar {
	case signature.Float16, signature.BFloat16, signature.Float32, signature.Float64:
		bits, err = floatBits(scalar, arg)
	default:
		least, most := integerRange(scalar, len(dst))
		bits, err = integerBits(arg, least, most)
	}
	if err != nil {
		return err
	}
	switch len(dst) {
	case 1:
		dst[0] = byte(bits)
	case 2:
		binary.NativeEndian.PutUint16(dst, uint16(bits))
	case 4:
		binary.NativeEndian.PutUint32(dst, uint32(bits))
	default:
		binary.NativeEndian.PutUint64(dst, bits)
	}
	return nil
}

func integerRange(scalar signature.Scalar, size int) (least int64, most uint64) {
	switch scalar {
	case signature.Bool:
		return 0, 1
	case signature.Char, signature.Int8, signature.Int16, signature.Int32, signature.Int64:
		return -1 << (8*size - 1), 1<<(8*size-1) - 1
	}
	return 0, math.MaxUint64 >> (64 - 8*size)
}

func integerBits(arg Arg, least int64, most uint64) (uint64, error) {
	var text string
	switch signed, float := int64(arg.bits), math.Float64frombits(arg.bits); {
	case !arg.isNumber():
		return 0, errMismatch("an integer", arg)
	case arg.kind == floatArg:
		switch {
		case float != math.Trunc(float) || math.IsInf(float, 0):
			return 0, fault.New(fault.Type, "expected an integer, got %g; round it first", float)
		case float >= 0 && float < 0x1p64:
			return integerBits(UintArg(uint64(float)), least, most)
		case float < 0 && float >= -0x1p63:
			return integerBits(IntArg(int64(float)), least, most)
		}
		fallthrough
	case arg.kind == hugeIntArg:
		text = "an integer of more than 64 bits"
	case arg.kind == intArg && signed < 0:
		if signed >= least {
			return arg.bits, nil
		}
		text = strconv.FormatInt(signed, 10)
	case arg.bits <= most:
		return arg.bits, nil
	default:
		text = strconv.FormatUint(arg.bits, 10)
	}
	return 0, fault.New(fault.Overflow, "%s is not between %d and %d; use a wider type", text, least, most)
}

func floatBits(scalar signature.Scalar, arg Arg) (uint64, error) {
	var value float64
	switch arg.kind {
	case floatArg, hugeIntArg:
		value = math.Float64frombits(arg.bits)
	case intArg:
		value = float64(int64(arg.bits))
	case uintArg, boolArg:
		value = float64(arg.bits)
	default:
		return 0, errMismatch("a number", arg)
	}
	bits, infinite := math.Float64bits(value), math.IsInf(value, 0)
	meant := infinite && arg.kind == floatArg
	switch scalar {
	case signature.Float32:
		single := float32(value)
		bits, infinite = uint64(math.Float32bits(single)), math.IsInf(float64(single), 0)
	case signature.Float16:
		bits, infinite = narrowFloat(value, 10)
	case signature.BFloat16:
		bits, infinite = narrowFloat(value, 7)
	}
	if infinite && !meant {
		return 0, fault.New(fault.Overflow, "%g would become infinity; use a wider type", value)
	}
	return bits, nil
}

// narrowFloat rounds value, to nearest even, to a 16-bit float with that many bits of fraction.
func narrowFloat(value float64, fractionBits int) (bits uint64, infinite bool) {
	sign := math.Float64bits(value) >> 63 << 15
	infinity := uint64(0x7fff) >> fractionBits << fractionBits
	switch {
	case math.IsNaN(value):
		return sign | 0x7fff, false
	case math.IsInf(value, 0):
		return sign | infinity, true
	case value == 0:
		return sign, false
	}
	leastExponent := 2 - 1<<(14-fractionBits)
	exponent := max(math.Ilogb(value), leastExponent)
	// The significand's leading 1, and any carry from rounding, add to the exponent field.
	significand := uint64(math.RoundToEven(math.Ldexp(math.Abs(value), fractionBits-exponent)))
	bits = min(uint64(exponent-leastExponent)<<fractionBits+significand, infinity)
	return sign | bits, bits == infinity
}
