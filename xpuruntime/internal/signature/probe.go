package signature

import (
	"embed"
	"regexp"
	"strconv"
	"strings"
	"unicode"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
)

// Prelude is the C++ that Probe's types need. It goes after the user's source and includes
// nothing. CUDA's vector and half types, where they are declared, must be structs in the global
// namespace and not typedefs.
//
//go:embed prelude.h
var Prelude string

// Recipe is the code here that decides what a build gives, for the key of a cache.
//
//go:embed mangled.go prelude.h probe.go signature.go
var Recipe embed.FS

// Probe returns a C++ type whose mangled name encodes the signature of kernel.
func Probe(kernel string) string {
	return "xpu_probe::xpu_of<decltype(&" + kernel + ")>::xpu_type"
}

var (
	encodedSignature = regexp.MustCompile(`13xpu_signatureI[IJ]((?:Ly[0-9]+E)*)EE`)
	digits           = regexp.MustCompile(`[0-9]+`)
)

// Decode reads the signature from any mangled name that contains a Probe type.
func Decode(mangled string) (Signature, error) {
	match := encodedSignature.FindStringSubmatch(mangled)
	if match == nil {
		return Signature{}, fault.New(fault.Compile, "the compiler's name %q holds no kernel signature", mangled)
	}
	var params []Param
	for _, literal := range digits.FindAllString(match[1], -1) {
		code, err := strconv.ParseUint(literal, 10, 64)
		p := unpack(code)
		if err != nil || !p.valid() {
			return Signature{}, fault.New(fault.Compile, "the compiler's name %q holds a malformed kernel signature", mangled)
		}
		params = append(params, p)
	}
	return Of(params...), nil
}

// unpack splits the integer that prelude.h computes.
func unpack(code uint64) Param {
	return Param{
		Scalar:   Scalar(code & 31),
		Lanes:    int(code >> 5 & 7),
		Pointer:  code>>8&1 != 0,
		Const:    code>>9&1 != 0,
		Align:    int(code >> 10 & (1<<21 - 1)),
		Volatile: code>>31&1 != 0,
		Size:     int(code >> 32),
	}
}

func (p Param) valid() bool {
	if !p.Pointer && (p.Scalar == Void || p.Scalar == Address || p.Const || p.Size == 0) {
		return false
	}
	return p.Scalar <= Address && p.Lanes >= 1 && p.Lanes <= 4 && p.Align > 0 && p.Align&(p.Align-1) == 0
}

// Of lays params out, and ignores the offsets that they came with.
func Of(params ...Param) Signature {
	var s Signature
	for _, p := range params {
		align := p.Align
		if p.Pointer {
			align = pointerSize
		}
		p.Offset = (s.Size + align - 1) / align * align
		s.Size = p.Offset + p.PackedSize()
		s.Params = append(s.Params, p)
	}
	return s
}

const pointerSize = 8

// PackedSize returns the bytes that the parameter takes in the packed arguments.
func (p Param) PackedSize() int {
	if p.Pointer {
		return pointerSize
	}
	return p.Size
}

// CheckName accepts what can name a kernel, such as "scale<float, 4>" or "ns::kernel".
// Such a name is safe to paste into generated source.
func CheckName(name string) error {
	if !isName(name) {
		return fault.New(fault.Value,
			`%.200q is not a kernel's name; give it as C++ would, such as "axpy", "ns::axpy" or "scale<float>"`, name)
	}
	return nil
}

const identifierPattern = `[\pL_][\pL\pN_]*`

var qualifiedName = regexp.MustCompile(`^ *(:: *)?` + identifierPattern + `( *:: *` + identifierPattern + `)* *$`)

func isName(name string) bool {
	stem, arguments, isTemplate := strings.Cut(name, "<")
	if !qualifiedName.MatchString(stem) {
		return false
	}
	if !isTemplate {
		return true
	}
	arguments, closed := strings.CutSuffix(strings.TrimRight(arguments, " "), ">")
	return closed && isTemplateArguments(arguments)
}

func isTemplateArguments(text string) bool {
	if strings.Contains(text, "//") || strings.Contains(text, "/*") {
		return false
	}
	angles, parentheses := 0, 0
	for _, r := range text {
		switch {
		case r == '(':
			parentheses++
		case r == ')':
			parentheses--
		case r == '<' && parentheses == 0:
			angles++
		case r == '>' && parentheses == 0:
			angles--
		case !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune(" _:,.*&+-/%|^~!=?'<>[]", r):
			return false
		}
		if angles < 0 || parentheses < 0 {
			return false
		}
	}
	return angles == 0 && parentheses == 0
}
