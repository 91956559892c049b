package ptx

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// An instruction is being translated. Its modifiers are taken away as they are understood.
type instruction struct {
	*translator
	opcode    string
	modifiers []string
	operands  []string
}

var cppTypes = map[string]string{
	"pred": "bool", "f32": "float", "f64": "double",
	"s8": "signed char", "u8": "unsigned char", "b8": "unsigned char",
	"s16": "short", "u16": "unsigned short", "b16": "unsigned short",
	"s32": "int", "u32": "unsigned", "b32": "unsigned",
	"s64": "long long", "u64": "unsigned long long", "b64": "unsigned long long",
	"f16": "__xr::ptx::f16", "bf16": "__xr::ptx::bf16", "f16x2": "__xr::ptx::f16x2", "bf16x2": "__xr::ptx::bf16x2",
}

var specialRegisters = map[string]string{
	"%laneid": "__xr::lane()", "%warpid": "__xr::thread_rank() / 32", "%nwarpid": "64", "WARP_SZ": "32",
	"%lanemask_eq": "1u << __xr::lane()", "%lanemask_lt": "(1u << __xr::lane()) - 1", "%lanemask_le": "(2u << __xr::lane()) - 1",
	"%lanemask_ge": "~0u << __xr::lane()", "%lanemask_gt": "~1u << __xr::lane()",
	"%clock": "clock()", "%clock64": "clock64()", "%globaltimer": "clock64()", "%dynamic_smem_size": "__xr::dynamic_shared_size",
}

var (
	indexRegister = regexp.MustCompile(`^(%n?(?:tid|ctaid))(\.[xyz])$`)
	indexNames    = map[string]string{"%tid": "threadIdx", "%ntid": "blockDim", "%ctaid": "blockIdx", "%nctaid": "gridDim"}
	integer       = regexp.MustCompile(`^-?(0[xX][[:xdigit:]]+|0[bB][01]+|\d+)U?$`)
	decimal       = regexp.MustCompile(`^-?\d+\.\d*([eE][-+]?\d+)?$`)
	floatBits     = regexp.MustCompile(`^0([fF][[:xdigit:]]{8}|[dD][[:xdigit:]]{16})$`)
)

func (in *instruction) require(condition bool) {
	if !condition {
		panic(refusal(in.opcode))
	}
}

// take removes the first modifier that is one of these and returns it, or "".
func (in *instruction) take(these ...string) string {
	return in.takeFunc(func(m string) bool { return slices.Contains(these, m) })
}

func (in *instruction) takeFunc(matches func(string) bool) string {
	at := slices.IndexFunc(in.modifiers, matches)
	if at < 0 {
		return ""
	}
	found := in.modifiers[at]
	in.modifiers = slices.Delete(in.modifiers, at, at+1)
	return found
}

func (in *instruction) need(these ...string) string {
	found := in.take(these...)
	in.require(found != "")
	return found
}

// ignore removes modifiers that change nothing here.
func (in *instruction) ignore(these ...string) {
	in.modifiers = slices.DeleteFunc(in.modifiers, func(m string) bool { return slices.Contains(these, m) })
}

func (in *instruction) takeType() string {
	found := in.takeFunc(func(m string) bool { return cppTypes[m] != "" })
	in.require(found != "")
	return found
}

func isFloat(ptxType string) bool { return strings.Contains(ptxType, "f") }

func (in *instruction) operand(i int) string {
	in.require(i < len(in.operands))
	return strings.TrimSpace(in.operands[i])
}

// parts returns the registers of a vector, or the one that an operand is.
func (in *instruction) parts(i int) []string {
	return strings.Fields(strings.ReplaceAll(strings.Trim(in.operand(i), "{}"), ",", " "))
}

// word returns the C++ for the bits of a register or a constant.
func (in *instruction) word(name string) string {
	name = strings.TrimSpace(name)
	if variable, found := in.register(name); found {
		return variable
	}
	switch index := indexRegister.FindStringSubmatch(name); {
	case strings.HasPrefix(name, "!"):
		return "!" + in.word(name[1:])
	case floatBits.MatchString(name):
		return "0x" + name[2:] + "ull"
	case integer.MatchString(name):
		return "__xr::ptx::put(" + strings.TrimSuffix(name, "U") + "ull)"
	case index != nil:
		return "__xr::ptx::put(" + indexNames[index[1]] + index[2] + ")"
	case specialRegisters[name] != "":
		return "__xr::ptx::put(" + specialRegisters[name] + ")"
	}
	panic(refusal(in.opcode + " with " + name))
}

func (in *instruction) words(i int) string {
	var words []string
	for _, part := range in.parts(i) {
		words = append(words, in.word(part))
	}
	return strings.Join(words, ", ")
}

func (in *instruction) valueOf(name, ptxType string) string {
	switch {
	case isFloat(ptxType) && (decimal.MatchString(name) || integer.MatchString(name)):
		in.require(ptxType == "f32" || ptxType == "f64")
		return "(" + cppTypes[ptxType] + ")" + name
	case floatBits.MatchString(name) && isFloat(ptxType):
		in.require(ptxType == map[int]string{10: "f32", 18: "f64"}[len(name)])
	}
	return fmt.Sprintf("__xr::ptx::get<%s>(%s)", cppTypes[ptxType], in.word(name))
}

func (in *instruction) value(i int, ptxType string) string { return in.valueOf(in.operand(i), ptxType) }

func (in *instruction) assign(name, ptxType, value string) string {
	if name = strings.TrimSpace(name); name == "_" {
		return "(void)(" + value + ")"
	}
	variable, found := in.register(name)
	in.require(found)
	return fmt.Sprintf("%s = __xr::ptx::put<%s>(%s)", variable, cppTypes[ptxType], value)
}

// set assigns to the first operand.
func (in *instruction) set(ptxType, format string, args ...any) string {
	return in.assign(in.operand(0), ptxType, fmt.Sprintf(format, args...))
}

// setAll assigns the elements of the array that a call returns to the parts of the first operand.
func (in *instruction) setAll(ptxType, call string) string {
	code := "auto __xr_all = " + call
	for i, part := range in.parts(0) {
		code += "; " + in.assign(part, ptxType, fmt.Sprintf("__xr_all.at[%d]", i))
	}
	return code
}

func (in *instruction) takeSpace() (shared bool) {
	return strings.HasPrefix(in.take("global", "shared", "shared::cta"), "shared")
}

// address returns a char* for an operand such as [%1 + 16].
func (in *instruction) address(i int, shared bool) string {
	inner, bracketed := strings.CutPrefix(in.operand(i), "[")
	in.require(bracketed)
	var terms []string
	for term := range strings.SplitSeq(strings.TrimSuffix(inner, "]"), "+") {
		terms = append(terms, in.word(term))
	}
	if shared {
		return "(char*)__cvta_shared_to_generic(unsigned(" + strings.Join(terms, " + ") + "))"
	}
	return "(char*)(" + strings.Join(terms, " + ") + ")"
}
