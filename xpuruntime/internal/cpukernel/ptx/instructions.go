package ptx

import (
	"cmp"
	"fmt"
	"strings"
)

func (in *instruction) translate() string {
	words := strings.Split(in.opcode, ".")
	in.modifiers = words[1:]
	code := in.dispatch(words[0])
	in.require(len(in.modifiers) == 0)
	return code
}

func (in *instruction) dispatch(name string) string {
	switch name {
	case "mov":
		return in.move()
	case "cvt":
		return in.convert()
	case "setp":
		return in.compare()
	case "selp":
		t := in.takeType()
		return in.set(t, "%s ? %s : %s", in.word(in.operand(3)), in.value(1, t), in.value(2, t))
	case "bra":
		in.ignore("uni")
		in.jumps = append(in.jumps, labelName(in.operand(0)))
		return "goto " + labelName(in.operand(0))
	case "ld", "st":
		return in.access(name == "ld")
	case "atom", "red":
		return in.atomic(name == "atom")
	case "cvta":
		return in.convertAddress()
	case "cp":
		return in.copyAsync()
	case "mbarrier":
		return in.mbarrier()
	case "ldmatrix", "stmatrix", "movmatrix":
		return in.moveMatrix(name)
	case "mma":
		return in.multiplyMatrices()
	case "bar", "barrier":
		return in.barrier()
	case "shfl":
		return in.shuffle()
	case "vote":
		in.need("sync")
		return in.set(in.need("pred", "b32"), "__%s_sync(%s, %s)", in.need("all", "any", "uni", "ballot"), in.word(in.operand(2)), in.value(1, "pred"))
	case "redux":
		in.need("sync")
		op, t := in.need("add", "min", "max", "and", "or", "xor"), in.need("s32", "u32", "b32")
		return in.set(t, "__reduce_%s_sync(%s, %s)", op, in.word(in.operand(2)), in.value(1, t))
	case "membar", "fence":
		in.ignore("cta", "gl", "gpu", "sys", "sc", "acq_rel", "acquire", "release", "proxy", "async", "shared::cta", "global")
		return "__threadfence()"
	case "prefetch", "prefetchu", "griddepcontrol", "setmaxnreg":
		in.modifiers = nil
		return ""
	case "nanosleep":
		return "__nanosleep(" + in.value(0, in.need("u32")) + ")"
	case "trap", "brkpt":
		return "__trap()"
	}
	return in.arithmetic(name)
}

// move also packs a vector into one register, and unpacks it.
func (in *instruction) move() string {
	t := in.takeType()
	to, from := in.parts(0), in.parts(1)
	if len(to) == 1 && len(from) == 1 {
		return in.assign(to[0], t, in.valueOf(from[0], t))
	}
	width := map[string]int{"b16": 16, "b32": 32, "b64": 64}[t] / max(len(to), len(from), 1)
	part := fmt.Sprint("b", width)
	in.require(cppTypes[part] != "" && min(len(to), len(from)) == 1)
	var pieces []string
	if len(to) == 1 {
		for i, name := range from {
			pieces = append(pieces, fmt.Sprintf("__xr::ptx::word(%s) << %d", in.valueOf(name, part), i*width))
		}
		return in.assign(to[0], t, strings.Join(pieces, " | "))
	}
	for i, name := range to {
		pieces = append(pieces, in.assign(name, part, fmt.Sprintf("__xr_whole >> %d", i*width)))
	}
	return "auto __xr_whole = " + in.word(from[0]) + "; " + strings.Join(pieces, "; ")
}

var roundings = map[string]string{"rn": "__xr::rn", "rz": "__xr::rz", "rm": "__xr::rd", "rp": "__xr::ru"}

func (in *instruction) convert() string {
	if in.take("tf32") != "" {
		in.need("rna")
		return in.set("f32", "__xr::round_to_tf32(%s)", in.value(1, in.need("f32")))
	}
	rounding, whole := in.take("rn", "rz", "rm", "rp"), in.take("rni", "rzi", "rmi", "rpi")
	mode := roundings[cmp.Or(rounding, strings.TrimSuffix(whole, "i"), "rn")]
	to, from := in.takeType(), in.takeType()
	if single, paired := strings.CutSuffix(to, "x2"); paired {
		in.require(from == "f32")
		half := fmt.Sprintf("__xr::ptx::convert<%s>(%s, ", cppTypes[single], mode)
		return in.set(to, "{%s%s), %[1]s%[3]s)}", half, in.value(2, from), in.value(1, from))
	}
	in.require(!strings.HasSuffix(from, "x2"))
	value := in.value(1, from)
	if whole != "" && isFloat(to) {
		value = fmt.Sprintf("__xr::whole<double>(%s, %s)", mode, value)
	}
	return in.set(to, "__xr::ptx::convert<%s>(%s, %s)", cppTypes[to], mode, value)
}

var comparisons = map[string]string{
	"eq": "a == b", "ne": "a < b || a > b", "lt": "a < b", "le": "a <= b", "gt": "a > b", "ge": "a >= b",
	"lo": "a < b", "ls": "a <= b", "hi": "a > b", "hs": "a >= b", "num": "a == a && b == b", "nan": "a != a || b != b",
	"equ": "!(a < b || a > b)", "neu": "a != b", "ltu": "!(a >= b)", "leu": "!(a > b)", "gtu": "!(a <= b)", "geu": "!(a < b)",
}

func (in *instruction) compare() string {
	test := comparisons[in.takeFunc(func(m string) bool { return comparisons[m] != "" })]
	t := in.takeType()
	in.require(test != "" && !strings.HasSuffix(t, "x2"))
	return in.bind(t, t) + in.set("pred", "%s", test)
}

// bind declares a, b, c and d, the operands after the first. Macros have been expanded by now.
func (in *instruction) bind(types ...string) (code string) {
	in.require(len(in.operands) == len(types)+1)
	for i, t := range types {
		code += fmt.Sprintf("auto %c = %s; ", 'a'+i, in.value(i+1, t))
	}
	return code
}

func (in *instruction) barrier() string {
	in.ignore("cta", "aligned")
	isWarp := in.take("warp") != ""
	op := in.need("sync", "arrive")
	switch {
	case isWarp:
		return "__syncwarp(" + in.word(in.operand(0)) + ")"
	case len(in.operands) == 1 && op == "sync":
		return "__xr::ptx::block_barrier()"
	}
	return fmt.Sprintf("__xr::ptx::named_barrier(%s, %s, %t)", in.word(in.operand(0)), in.word(in.operand(1)), op == "sync")
}

func (in *instruction) shuffle() string {
	in.need("sync")
	in.need("b32")
	mode := in.need("up", "down", "bfly", "idx")
	to, inRange, _ := strings.Cut(in.operand(0), "|")
	return fmt.Sprintf("auto __xr_all = __xr::ptx::shfl('%c', %s, %s, %s, %s); %s; %s", mode[0],
		in.word(in.operand(1)), in.word(in.operand(2)), in.word(in.operand(3)), in.word(in.operand(4)),
		in.assign(to, "b32", "__xr_all.at[0]"), in.assign(cmp.Or(inRange, "_"), "pred", "__xr_all.at[1]"))
}
