package signature

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
)

// MaxPackedSize is the most argument bytes that any CUDA device takes.
const MaxPackedSize = 32764

var (
	token       = regexp.MustCompile(`(?s)/\*.*?\*/|//[^\n]*|(?:::)?\w+(?:::\w+)*|\S`)
	identifier  = regexp.MustCompile(`^(::)?[A-Za-z_]`)
	noiseWords  = []string{"restrict", "__restrict", "__restrict__", "__grid_constant__"}
	integerWord = []string{"signed", "unsigned", "char", "short", "int", "long"}
)

// Parse reads a C parameter list such as "const float* x, int n". Names and the outer parentheses
// are optional. An unknown type may only be pointed to; a struct by value is written
// "struct<size, alignment>".
func Parse(parameterList string) (Signature, error) {
	s, err := parseList(tokenize(parameterList))
	if err != nil {
		return Signature{}, fault.New(fault.Value,
			`cannot read the signature %.400q: %v; write a C parameter list, such as "const float* x, int n"`, parameterList, err)
	}
	return s, nil
}

// tokens is the text still to be read.
type tokens []string

func tokenize(text string) tokens {
	return slices.DeleteFunc(token.FindAllString(text, -1), func(t string) bool {
		return strings.HasPrefix(t, "/*") || strings.HasPrefix(t, "//") || slices.Contains(noiseWords, t)
	})
}

func (t *tokens) peek() string {
	if len(*t) == 0 {
		return ""
	}
	return (*t)[0]
}

func (t *tokens) next() string {
	first := t.peek()
	*t = (*t)[min(1, len(*t)):]
	return first
}

// accept consumes the next token if it is one of these.
func (t *tokens) accept(these ...string) bool {
	found := slices.Contains(these, t.peek())
	if found {
		t.next()
	}
	return found
}

func parseList(t tokens) (Signature, error) {
	if len(t) >= 2 && t[0] == "(" && t[len(t)-1] == ")" {
		t = t[1 : len(t)-1]
	}
	if len(t) == 0 || len(t) == 1 && t[0] == "void" {
		return Signature{}, nil
	}
	var params []Param
	for more := true; more; more = t.accept(",") {
		volatile := t.takeVolatile()
		p, err := t.parameter()
		p.Volatile = volatile && p.Pointer
		if err == nil && len(t) > 0 && t.peek() != "," {
			err = fmt.Errorf("has an unexpected %q", t.peek())
		}
		if err != nil {
			return Signature{}, fmt.Errorf("parameter %d %w", len(params)+1, err)
		}
		params = append(params, p)
	}
	s := Of(params...)
	if s.Size > MaxPackedSize {
		return Signature{}, fmt.Errorf("its %d bytes are more than CUDA's %d", s.Size, MaxPackedSize)
	}
	return s, nil
}

// takeVolatile removes that word from the next parameter, and reports whether it qualifies what the
// last star points to.
func (t *tokens) takeVolatile() (target bool) {
	for i, pending := 0, false; i < len(*t) && (*t)[i] != ","; i++ {
		switch (*t)[i] {
		case "volatile":
			*t, i, pending = slices.Delete(*t, i, i+1), i-1, true
		case "*", "[":
			target, pending = pending, false
		}
	}
	return target
}

func (t *tokens) parameter() (Param, error) {
	// isConst[i] tells whether the type is const once i stars are applied.
	isConst := []bool{t.accept("const")}
	p, err := t.baseType(&isConst[0])
	if err != nil {
		return Param{}, err
	}
	for {
		if t.accept("const") {
			isConst[len(isConst)-1] = true
		} else if t.accept("*") {
			isConst = append(isConst, false)
		} else {
			break
		}
	}
	if identifier.MatchString(t.peek()) && !isTypeWord(t.peek()) {
		t.next()
	}
	if t.peek() == "[" {
		isConst = append(isConst, false)
	}
	for t.accept("[") {
		if t.peek() != "]" {
			t.next()
		}
		if !t.accept("]") {
			return Param{}, errors.New(`lacks a "]"`)
		}
	}

	stars := len(isConst) - 1
	switch {
	case stars == 0 && p.Scalar == Void:
		return Param{}, errors.New("is void")
	case stars == 0 && p.Size == 0:
		return Param{}, errors.New(`has a type of unknown size (a struct by value is "struct<size, alignment>")`)
	case stars == 0:
		return p, nil
	case stars > 1:
		p = element(Address, 1)
	}
	if p.Scalar == Struct {
		p.Lanes = 1
	}
	p.Pointer, p.Const = true, isConst[stars-1]
	return p, nil
}

func isTypeWord(word string) bool {
	return slices.Contains(integerWord, word) || slices.Contains([]string{"void", "bool", "float", "double", "struct"}, word)
}

func (t *tokens) baseType(isConst *bool) (Param, error) {
	unknown := element(Struct, 1)
	switch {
	case slices.Contains(integerWord, t.peek()):
		return t.integerType(isConst)
	case t.accept("struct", "class", "union"):
		if t.accept("<") {
			return t.sizedStruct()
		}
		if !identifier.MatchString(t.peek()) {
			return unknown, nil
		}
	case !identifier.MatchString(t.peek()):
		return Param{}, errors.New("has no type")
	}
	name := t.next()
	for _, prefix := range []string{"::", "cuda::", "std::", "thrust::"} {
		name = strings.TrimPrefix(name, prefix)
	}
	if p, known := namedTypes[name]; known {
		return p, nil
	}
	if name == "complex" && len(*t) > 2 && ((*t)[1] == "float" || (*t)[1] == "double") {
		size := 2 * namedTypes[(*t)[1]].Size
		unknown = Param{Scalar: Struct, Lanes: 2, Size: size, Align: size}
	}
	for depth := 0; len(*t) > 0 && (depth > 0 || t.peek() == "<"); {
		switch t.next() {
		case "<":
			depth++
		case ">":
			depth--
		}
	}
	return unknown, nil
}

func (t *tokens) sizedStruct() (Param, error) {
	p := element(Struct, 1)
	p.Size, _ = strconv.Atoi(t.next())
	comma := t.accept(",")
	p.Align, _ = strconv.Atoi(t.next())
	if !comma || !t.accept(">") || !p.valid() || p.Size > MaxPackedSize || p.Size%p.Align != 0 {
		return Param{}, errors.New(`is not "struct<size, alignment>" with a power of two that divides the size`)
	}
	return p, nil
}

// integerType reads keywords such as "long unsigned int", which C takes in any order.
func (t *tokens) integerType(isConst *bool) (Param, error) {
	var signs, widths []string
	for word := t.peek(); t.accept("const") || t.accept(integerWord...); word = t.peek() {
		switch word {
		case "const":
			*isConst = true
		case "signed", "unsigned":
			signs = append(signs, word)
		default:
			widths = append(widths, word)
		}
	}
	slices.Sort(widths)
	scalar, known := map[string]Scalar{
		"char": Int8, "short": Int16, "int short": Int16, "": Int32, "int": Int32,
		"long": Int64, "int long": Int64, "long long": Int64, "int long long": Int64,
	}[strings.Join(widths, " ")]
	switch {
	case !known || len(signs) > 1:
		return Param{}, errors.New("is no integer type")
	case len(signs) == 0 && scalar == Int8:
		scalar = Char
	case slices.Contains(signs, "unsigned"):
		scalar++
	}
	return element(scalar, 1), nil
}
