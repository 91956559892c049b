package signature

import (
	"fmt"
	"strconv"
	"strings"
)

// scalars gives each Scalar's name in C, the stem of its vectors' names, and its size.
var scalars = [...]struct {
	name, stem string
	size       int
}{
	Void:     {"void", "", 0},
	Bool:     {"bool", "", 1},
	Char:     {"char", "", 1},
	Int8:     {"signed char", "char", 1},
	Uint8:    {"unsigned char", "uchar", 1},
	Int16:    {"short", "short", 2},
	Uint16:   {"unsigned short", "ushort", 2},
	Int32:    {"int", "int", 4},
	Uint32:   {"unsigned int", "uint", 4},
	Int64:    {"long long", "longlong", 8},
	Uint64:   {"unsigned long long", "ulonglong", 8},
	Float16:  {"__half", "__half", 2},
	BFloat16: {"__nv_bfloat16", "__nv_bfloat16", 2},
	Float32:  {"float", "float", 4},
	Float64:  {"double", "double", 8},
	Struct:   {"struct", "", 0},
	Address:  {"void*", "", pointerSize},
}

// String spells the parameter's type as C does. A struct by value is "struct<size, alignment>".
func (p Param) String() string {
	name := scalars[p.Scalar].name
	switch {
	case p.Scalar == Struct && !p.Pointer:
		name = fmt.Sprintf("struct<%d, %d>", p.Size, p.Align)
	case p.Lanes > 1:
		name = scalars[p.Scalar].stem + strconv.Itoa(p.Lanes)
		if p.Align == 32 {
			name += "_32a"
		}
	}
	switch {
	case !p.Pointer:
		return name
	case !p.Const:
		return name + "*"
	case p.Scalar == Address:
		return name + " const*"
	}
	return "const " + name + "*"
}

// String spells the parameter list, in parentheses.
func (s Signature) String() string {
	names := make([]string, len(s.Params))
	for i, p := range s.Params {
		names[i] = p.String()
	}
	return "(" + strings.Join(names, ", ") + ")"
}

// element returns a scalar or vector with CUDA's size and alignment.
func element(scalar Scalar, lanes int) Param {
	size := scalars[scalar].size
	p := Param{Scalar: scalar, Lanes: lanes, Size: size * lanes, Align: max(size, 1)}
	if lanes == 2 || lanes == 4 {
		p.Align = min(p.Size, 16)
	}
	return p
}

// namedTypes holds the types that are spelled with one identifier.
var namedTypes = func() map[string]Param {
	types := map[string]Param{"dim3": element(Uint32, 3), "CUtensorMap": {Scalar: Struct, Lanes: 1, Size: 128, Align: 64}}
	for scalar, names := range map[Scalar]string{
		Void: "void", Bool: "bool _Bool", Float32: "float", Float64: "double",
		Int8: "int8_t", Uint8: "uint8_t uchar", Int16: "int16_t", Uint16: "uint16_t ushort char16_t",
		Int32: "int32_t", Uint32: "uint32_t uint char32_t", Int64: "int64_t ptrdiff_t intptr_t ssize_t",
		Uint64: "uint64_t size_t uintptr_t ulong cudaTextureObject_t cudaSurfaceObject_t",
	} {
		for name := range strings.FieldsSeq(names) {
			types[name] = element(scalar, 1)
		}
	}
	for name, scalar := range map[string]Scalar{
		"__half": Float16, "half": Float16, "__nv_bfloat16": BFloat16, "nv_bfloat16": BFloat16,
	} {
		types[name], types[name+"2"] = element(scalar, 1), element(scalar, 2)
	}
	types["cuComplex"], types["cuFloatComplex"], types["cuDoubleComplex"] = element(Float32, 2), element(Float32, 2), element(Float64, 2)
	for stem, scalar := range map[string]Scalar{
		"char": Int8, "uchar": Uint8, "short": Int16, "ushort": Uint16, "int": Int32, "uint": Uint32,
		"long": Int64, "ulong": Uint64, "longlong": Int64, "ulonglong": Uint64, "float": Float32, "double": Float64,
	} {
		for lanes := 1; lanes <= 4; lanes++ {
			types[stem+strconv.Itoa(lanes)] = element(scalar, lanes)
		}
		if wide := element(scalar, 4); wide.Size == 32 {
			types[stem+"4_16a"] = wide
			wide.Align = 32
			types[stem+"4_32a"] = wide
		}
	}
	return types
}()

// ParamName returns what a report calls a parameter, given the names that the source seems to have.
func (s Signature) ParamName(names []string, index int) string {
	if len(names) == len(s.Params) && names[index] != "" {
		return names[index]
	}
	return fmt.Sprint("argument ", index+1)
}
