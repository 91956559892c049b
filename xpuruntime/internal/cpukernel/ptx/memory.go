package ptx

import (
	"fmt"
	"slices"
	"strings"
)

var (
	scopes     = []string{"cta", "cluster", "gpu", "sys"}
	orderings  = []string{"volatile", "relaxed", "acquire", "release", "acq_rel"}
	cacheModes = []string{"weak", "nc", "ca", "cg", "cs", "lu", "wb", "wt"}
)

// ignoreCacheHints also drops the operand that holds a cache policy.
func (in *instruction) ignoreCacheHints() {
	if in.take("L2::cache_hint") != "" {
		in.operands = in.operands[:max(len(in.operands)-1, 0)]
	}
	in.ignore(cacheModes...)
	in.modifiers = slices.DeleteFunc(in.modifiers, func(m string) bool { return strings.HasPrefix(m, "L1::") || strings.HasPrefix(m, "L2::") })
}

// release returns what tells the kernel checker that the instruction releases, if it does.
func (in *instruction) release() string {
	if slices.Contains(in.modifiers, "release") || slices.Contains(in.modifiers, "acq_rel") {
		return fmt.Sprintf("__xr_fence(%t); ", !slices.Contains(in.modifiers, "cta"))
	}
	return ""
}

func (in *instruction) access(load bool) string {
	release := in.release()
	ordered := in.take(orderings...) != "" || load && in.take("cv", "cg") != "" // a loop may poll with any of these
	in.ignoreCacheHints()
	in.ignore(scopes...)
	in.ignore("v2", "v4", "v8")
	t, shared := in.takeType(), in.takeSpace()
	pointer := func(i int) string {
		return fmt.Sprintf("auto __xr_at = (%s*)%s; __xr_needs_alignment(__xr_at, %d * sizeof *__xr_at)",
			cppTypes[t], in.address(i, shared), len(in.parts(1-i)))
	}
	var code string
	if load {
		code = pointer(1)
		for i, part := range in.parts(0) {
			code += "; " + in.assign(part, t, fmt.Sprintf("__xr::ptx::load<%t>(__xr_at + %d)", ordered, i))
		}
		return code
	}
	code = release + pointer(0)
	for i, part := range in.parts(1) {
		code += fmt.Sprintf("; __xr::ptx::store<%t>(__xr_at + %d, %s)", ordered, i, in.valueOf(part, t))
	}
	return code
}

// The new value of memory that held a.
var atomicOperations = map[string]string{
	"add": "__xr::ptx::sum(a, b)", "and": "a & b", "or": "a | b", "xor": "a ^ b", "min": "a < b ? a : b", "max": "a > b ? a : b",
	"inc": "a >= b ? 0 : a + 1", "dec": "a == 0 || a > b ? b : a - 1", "exch": "b", "cas": "a == b ? c : a",
}

func (in *instruction) atomic(returns bool) string {
	release := in.release()
	in.ignoreCacheHints()
	in.ignore(slices.Concat(scopes, orderings, []string{"noftz"})...)
	op := in.takeFunc(func(m string) bool { return atomicOperations[m] != "" })
	t, shared := in.takeType(), in.takeSpace()
	in.require(op == "add" || op != "" && !isFloat(t))
	if !returns {
		in.operands = slices.Insert(in.operands, 0, "_")
	}
	captures := "b = " + in.value(2, t)
	if op == "cas" {
		captures += ", c = " + in.value(3, t)
	}
	code := release + in.set(t, "__xr::update((%s*)%s, [%s](%[1]s a) -> %[1]s { return %[4]s; })",
		cppTypes[t], in.address(1, shared), captures, atomicOperations[op])
	if returns {
		code += "; __xr::poll()"
	}
	return code
}

func (in *instruction) convertAddress() string {
	toSpace, space, t := in.take("to") != "", in.need("global", "shared", "shared::cta"), in.need("u32", "u64")
	switch {
	case space == "global":
		return in.set(t, "%s", in.value(1, t))
	case toSpace:
		return in.set(t, "__cvta_generic_to_shared((void*)%s)", in.word(in.operand(1)))
	}
	return in.set(t, "(size_t)__cvta_shared_to_generic(%s)", in.value(1, "u32"))
}

// copyAsync copies at once, which leaves nothing to wait for.
func (in *instruction) copyAsync() string {
	in.need("async")
	if in.take("commit_group", "wait_group", "wait_all") != "" {
		in.ignore("bulk", "read")
		return ""
	}
	if in.take("mbarrier") != "" {
		in.need("arrive")
		in.need("b64")
		barrier := in.barrierAt(0, in.takeSpace())
		if in.take("noinc") == "" {
			return ""
		}
		return barrier + "->arrive(1)"
	}
	in.ignoreCacheHints()
	in.require(in.takeSpace() && in.take("global") != "")
	size := in.value(2, "u32")
	read := size
	if len(in.operands) > 3 {
		// The fourth is the bytes to read, or a predicate that asks for none. The rest is filled with zeros.
		if read = in.value(3, "u32"); in.predicates[in.word(in.operand(3))] {
			read = "(" + read + " ? 0 : " + size + ")"
		}
	}
	return fmt.Sprintf("__xr::ptx::copy(%s, %s, %s, %s)", in.address(0, true), in.address(1, false), size, read)
}

func (in *instruction) barrierAt(i int, shared bool) string {
	return "((__xr::Barrier*)" + in.address(i, shared) + ")"
}

func (in *instruction) mbarrier() string {
	in.need("b64")
	in.ignore("cta", "acquire", "release", "relaxed", "noComplete")
	op, shared := in.need("init", "inval", "arrive", "arrive_drop", "test_wait", "try_wait"), in.takeSpace()
	switch op {
	case "init":
		return in.barrierAt(0, shared) + "->init(" + in.value(1, "u32") + ")"
	case "inval":
		return ""
	case "arrive", "arrive_drop":
		count := "1"
		if len(in.operands) > 2 {
			count = in.value(2, "u32")
		}
		return in.set("b64", "%s->arrive(%s, %t)", in.barrierAt(1, shared), count, op == "arrive_drop")
	}
	in.ignore("parity") // an arrival's state is its phase's parity
	return in.set("pred", "%s->try_wait(%s)", in.barrierAt(1, shared), in.value(2, "u32"))
}

func (in *instruction) moveMatrix(name string) string {
	for _, modifier := range []string{"sync", "aligned", "m8n8", "b16"} {
		in.need(modifier)
	}
	transposed := in.take("trans") != ""
	if name == "movmatrix" {
		return in.set("b32", "__xr::ptx::movmatrix(%s)", in.value(1, "b32"))
	}
	count, shared := in.need("x1", "x2", "x4")[1:], in.takeSpace()
	if name == "ldmatrix" {
		in.require(fmt.Sprint(len(in.parts(0))) == count)
		return in.setAll("b32", fmt.Sprintf("__xr::ptx::ldmatrix<%s, %t>(%s)", count, transposed, in.address(1, shared)))
	}
	in.require(fmt.Sprint(len(in.parts(1))) == count)
	return fmt.Sprintf("__xr::ptx::stmatrix<%s, %t>(%s, {%s})", count, transposed, in.address(0, shared), in.words(1))
}
