package ptx

import (
	"fmt"
	"slices"
	"strings"
)

// An operation is an expression of a, b, c and d. Each letter of operands gives the type of one: the
// instruction's own (t), unsigned (u), or twice as wide (w). So does result.
type operation struct {
	operands   string
	result     byte
	expression string
}

// Integers are widened first, so that nothing overflows.
var integerOperations = map[string]operation{
	"add": {"tt", 't', "0ull + a + b"}, "sub": {"tt", 't', "0ull + a - b"}, "neg": {"t", 't', "0ull - a"},
	"mul.lo": {"tt", 't', "1ull * a * b"}, "mad.lo": {"ttt", 't', "1ull * a * b + c"},
	"mul.wide": {"tt", 'w', "1ull * a * b"}, "mad.wide": {"ttw", 'w', "1ull * a * b + c"},
	"mul.hi": {"tt", 't', "__xr::ptx::high(a, b)"}, "mad.hi": {"ttt", 't', "0ull + __xr::ptx::high(a, b) + c"},
	"div": {"tt", 't', "a / b"}, "rem": {"tt", 't', "a % b"}, "abs": {"t", 't', "a < 0 ? 0ull - a : a"},
	"min": {"tt", 't', "a < b ? a : b"}, "max": {"tt", 't', "a > b ? a : b"},
	"and": {"tt", 't', "a & b"}, "or": {"tt", 't', "a | b"}, "xor": {"tt", 't', "a ^ b"},
	"not": {"t", 't', "__xr::ptx::invert(a)"},
	"shl": {"tu", 't', "b < 64 ? (0ull + a) << b : 0"}, "shr": {"tu", 't', "(__int128)a >> (b < 64 ? b : 64)"},
	"popc": {"t", 'u', "__popcll(a)"}, "clz": {"t", 'u', "__clzll(a) - 64 + 8 * sizeof a"},
	"brev":  {"t", 't', "__brevll(a) >> (64 - 8 * sizeof a)"},
	"bfind": {"t", 'u', "63 - __clzll(a < 0 ? ~a : a)"},
	"bfe":   {"tuu", 't', "__xr::ptx::extract(a, b & 255, c & 255)"},
	"bfi":   {"ttuu", 't', "__xr::ptx::insert(a, b, c & 255, d & 255)"},
	"prmt":  {"ttt", 't', "__xr::ptx::permute(a, b, c)"},
	"lop3":  {"tttt", 't', "__xr::ptx::look_up(a, b, c, d)"},

	"shf.l.wrap": {"ttt", 't', "__funnelshift_l(a, b, c)"}, "shf.l.clamp": {"ttt", 't', "__funnelshift_lc(a, b, c)"},
	"shf.r.wrap": {"ttt", 't', "__funnelshift_r(a, b, c)"}, "shf.r.clamp": {"ttt", 't', "__funnelshift_rc(a, b, c)"},
}

var floatOperations = map[string]operation{
	"add": {"tt", 't', "a + b"}, "sub": {"tt", 't', "a - b"}, "mul": {"tt", 't', "a * b"}, "div": {"tt", 't', "a / b"},
	"fma": {"ttt", 't', "::fma(a, b, c)"}, "mad": {"ttt", 't', "::fma(a, b, c)"},
	"neg": {"t", 't', "-a"}, "abs": {"t", 't', "::fabs(a)"}, "min": {"tt", 't', "::min(a, b)"}, "max": {"tt", 't', "::max(a, b)"},
	"rcp": {"t", 't', "1 / a"}, "sqrt": {"t", 't', "::sqrt(a)"}, "rsqrt": {"t", 't', "::rsqrt(a)"},
	"ex2": {"t", 't', "::exp2(a)"}, "lg2": {"t", 't', "::log2(a)"},
	"sin": {"t", 't', "::sin(a)"}, "cos": {"t", 't', "::cos(a)"}, "tanh": {"t", 't', "::tanh(a)"},
}

var wider = map[string]string{"s16": "s32", "u16": "u32", "s32": "s64", "u32": "u64"}

func (in *instruction) arithmetic(name string) string {
	t := in.takeType()
	if isFloat(t) {
		return in.floatArithmetic(floatOperations[name], t)
	}
	op := integerOperations[strings.Join(append([]string{name}, in.modifiers...), ".")]
	in.modifiers = nil
	typeOf := map[byte]string{'t': t, 'u': "u32", 'w': wider[t]}
	in.require(typeOf[op.result] != "")
	var types []string
	for _, letter := range []byte(op.operands) {
		types = append(types, typeOf[letter])
	}
	return in.bind(types...) + in.set(typeOf[op.result], "%s", op.expression)
}

func (in *instruction) floatArithmetic(op operation, t string) string {
	in.require(op.expression != "")
	in.ignore("approx", "full")
	count := len(op.operands)
	names := []string{"a", "b", "c"}[:count]
	mode := roundings["rn"]
	if t == "f32" || t == "f64" {
		if rounding := in.take("rn", "rz", "rm", "rp"); rounding != "" {
			mode = roundings[rounding]
		}
	}
	in.ignore("rn")
	return in.bind(slices.Repeat([]string{t}, count)...) + in.set(t, "__xr::ptx::compute<%t>(%s, [](auto %s) { return %s; }, %s)",
		in.take("ftz") != "", mode, strings.Join(names, ", auto "), op.expression, strings.Join(names, ", "))
}

func (in *instruction) multiplyMatrices() string {
	for _, modifier := range []string{"sync", "aligned", "row", "col"} {
		in.need(modifier)
	}
	var m, k int
	_, err := fmt.Sscanf(in.takeFunc(func(m string) bool { return strings.HasPrefix(m, "m") }), "m%dn8k%d", &m, &k)
	in.require(err == nil && (m == 8 || m == 16))
	saturate := in.take("satfinite") != ""
	var types []string
	// Each lane holds an equal share of D, A, B and C.
	for i, elements := range []int{m * 8, m * k, k * 8, m * 8} {
		t := in.takeFunc(func(m string) bool { return elementBits[m] != 0 })
		in.require(t != "" && len(in.parts(i))*max(elementBits[t], 32)*32 == elements*elementBits[t])
		types = append(types, "__xr::ptx::element::"+t)
	}
	in.require(len(in.operands) == 4 && k <= 64 && (m == 16 || !strings.HasSuffix(types[1], "f16")))
	return in.setAll("b64", fmt.Sprintf("__xr::ptx::mma<%d, %d, %t, %s>({%s}, {%s}, {%s})",
		m, k, saturate, strings.Join(types, ", "), in.words(1), in.words(2), in.words(3)))
}

var elementBits = map[string]int{
	"s4": 4, "u4": 4, "s8": 8, "u8": 8, "e4m3": 8, "e5m2": 8, "f16": 16, "bf16": 16, "tf32": 32, "f32": 32, "s32": 32, "f64": 64,
}
