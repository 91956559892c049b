package signature

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// Function is what a function's symbol says of it.
type Function struct {
	Name     string // as C++ would name it from outside, or "" if the symbol is not understood
	Template bool
	// Signature is nil unless the symbol tells all of it, as it does of numbers, vectors and pointers to them.
	Signature *Signature
}

// staticPrefix is what relocatable code puts before a symbol with internal linkage.
var staticPrefix = regexp.MustCompile(`^__nv_static_(\d+)_`)

func withoutStaticPrefix(symbol string) string {
	if match := staticPrefix.FindStringSubmatch(symbol); match != nil {
		if length, err := strconv.Atoi(match[1]); err == nil && length < len(symbol)-len(match[0]) {
			return symbol[len(match[0])+length+1:]
		}
	}
	return symbol
}

// mangled is what is left to read of a symbol, in the Itanium ABI's encoding.
type mangled struct {
	rest    string
	earlier []*Param // what a substitution may stand for; nil for a namespace
}

func (m *mangled) take(prefix string) (found bool) {
	m.rest, found = strings.CutPrefix(m.rest, prefix)
	return found
}

func (m *mangled) identifier() (name string, found bool) {
	text := strings.TrimLeft(m.rest, "0123456789")
	length, err := strconv.Atoi(m.rest[:len(m.rest)-len(text)])
	if err != nil || length > len(text) {
		return "", false
	}
	m.rest = text[length:]
	return text[:length], true
}

// name reads a qualified name, up to any template arguments. It is "" if there is none.
func (m *mangled) name() string {
	nested := m.take("N")
	var parts []string
	for nested || parts == nil {
		m.take("L")
		part, found := m.identifier()
		if !found {
			break
		}
		parts = append(parts, part)
	}
	if parts == nil || nested && !strings.HasPrefix(m.rest, "I") && !m.take("E") {
		return ""
	}
	m.earlier = make([]*Param, len(parts)-1)
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool {
		return strings.HasPrefix(part, "_INTERNAL_") || strings.HasPrefix(part, "_GLOBAL__N")
	}), "::")
}

var builtinCodes = map[byte]Scalar{
	'v': Void, 'b': Bool, 'c': Char, 'a': Int8, 'h': Uint8, 's': Int16, 't': Uint16, 'i': Int32, 'j': Uint32,
	'l': Int64, 'm': Uint64, 'x': Int64, 'y': Uint64, 'f': Float32, 'd': Float64,
}

// param reads a type, if it is one whose layout is known.
func (m *mangled) param() (p Param, known bool) {
	if m.rest == "" {
		return p, false
	}
	if scalar, builtin := builtinCodes[m.rest[0]]; builtin {
		m.rest = m.rest[1:]
		return element(scalar, 1), true
	}
	switch volatile, constant := m.take("V"), m.take("K"); {
	case volatile || constant:
		p, known = m.param()
		known, p.Volatile, p.Const = known && !p.Pointer, volatile, constant
	case m.take("P"):
		p, known = m.param()
		known, p.Pointer = known && !p.Pointer, true
	case m.take("S"):
		return m.substitution()
	default:
		name, _ := m.identifier()
		p, known = namedTypes[name]
		// The other names are CUDA's typedefs, so a struct that has one is the user's.
		known = known && (strings.HasPrefix(name, "__") || p.Lanes > 1 && p.Scalar != Float16 && p.Scalar != BFloat16)
	}
	m.earlier = append(m.earlier, &p)
	return p, known
}

func (m *mangled) substitution() (p Param, known bool) {
	number, rest, _ := strings.Cut(m.rest, "_")
	m.rest = rest
	index, err := uint64(0), error(nil)
	if number != "" {
		index, err = strconv.ParseUint(number, 36, 16)
		index++
	}
	if err != nil || number != strings.ToUpper(number) || index >= uint64(len(m.earlier)) || m.earlier[index] == nil {
		return p, false
	}
	return *m.earlier[index], true
}

// ReadFunction reads the symbol of a function.
func ReadFunction(symbol string) Function {
	m := mangled{rest: withoutStaticPrefix(symbol)}
	if !m.take("_Z") {
		return Function{Name: m.rest}
	}
	f := Function{Name: m.name()}
	if f.Template = m.take("I"); f.Template || f.Name == "" {
		return f
	}
	var params []Param
	for m.rest != "" && m.rest != "v" {
		p, known := m.param()
		if !known || !p.valid() {
			return f
		}
		params = append(params, p)
	}
	sig := Of(params...)
	f.Signature = &sig
	return f
}

// varyingParts matches the hash in nvcc's name for a file's own namespace, and substitutions, whose numbers count that.
var varyingParts = regexp.MustCompile(`_(INTERNAL|GLOBAL__N)_+[0-9a-f]{8}|S[0-9A-Z]?_`)

// VariableName returns the C++ name of a variable in a namespace. A function's static one, or a template's
// instance, gets a name without the parts that change between builds. Any other symbol is returned as it is.
func VariableName(symbol string) string {
	m := mangled{rest: withoutStaticPrefix(symbol)}
	if !m.take("_Z") {
		return m.rest
	}
	inFunction := m.take("Z")
	switch name := m.name(); {
	case name != "" && inFunction:
		return name + "::" + varyingParts.ReplaceAllString(m.rest, "")
	case name != "" && strings.HasPrefix(m.rest, "I"):
		return name + "<" + varyingParts.ReplaceAllString(m.rest, "") + ">"
	case name != "" && m.rest == "":
		return name
	}
	return symbol
}
