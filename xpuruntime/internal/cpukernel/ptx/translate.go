// Package ptx translates a statement of inline PTX into C++, which calls the built-in header ptx.h.
//
// Every register is a 64-bit word, and each instruction reads from it the type that it names. An
// instruction is translated only if all of its modifiers are known, so none is silently ignored.
package ptx

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// Statement is an asm statement.
type Statement struct {
	Text     string
	Operands []Operand // the outputs, then the inputs
}

// Operand is a C++ expression and its constraint, such as "=r".
type Operand struct{ Constraint, Expression string }

// refusal is what a translation panics with, from any depth, to end in an error.
type refusal string

type translator struct {
	registers  map[string]string // C++ variables by their names in the PTX
	locals     []string
	predicates map[string]bool // among the locals
	labels     []string
	jumps      []string
	scopes     []map[string]string
	code       strings.Builder
}

var (
	comment   = regexp.MustCompile(`(?s)//[^\n]*|/\*.*?\*/`)
	label     = regexp.MustCompile(`^([\w$%=]+)\s*:(?:[^:]|$)`)
	statement = regexp.MustCompile(`^(?s)(?:@(!?[\w$%]+)\s+)?([.a-z][\w.:]*)\s*([^;]*)(?:;|$)`)
	operand   = regexp.MustCompile(`\{[^}]*\}|\[[^\]]*\]|[^,\s][^,]*`)
	numbered  = regexp.MustCompile(`^(.*)<(\d{1,3})>$`)
	notInName = regexp.MustCompile(`\W`)
)

var floatOperands = map[string]string{"f": "put_exactly<float>", "d": "put_exactly<double>"}

// Translate returns one line of C++ that lacks only its semicolon. An error names what has no translation.
func Translate(s Statement) (code string, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			what, refused := cause.(refusal)
			if !refused {
				panic(cause)
			}
			err = errors.New(string(what))
		}
	}()
	text := strings.TrimSpace(comment.ReplaceAllString(strings.ReplaceAll(s.Text, "%%", "%"), ""))
	if text == "" {
		return "__threadfence_block()", nil // it is only a barrier to the compiler
	}
	t := &translator{registers: map[string]string{}, predicates: map[string]bool{}}
	var before, after strings.Builder
	for i, o := range s.Operands {
		name := fmt.Sprint("__xr_r", i)
		t.registers[fmt.Sprint("%", i)] = name
		put := cmp.Or(floatOperands[strings.Trim(o.Constraint, "=+&")], "put")
		if !strings.ContainsAny(o.Constraint, "=+") {
			fmt.Fprintf(&before, "[[maybe_unused]] __xr::ptx::word %s = __xr::ptx::%s((%s)); ", name, put, o.Expression)
			continue
		}
		// One that a false predicate leaves unwritten keeps its value.
		fmt.Fprintf(&before, "auto& %s_out = (%s); [[maybe_unused]] __xr::ptx::word %[1]s = __xr::ptx::%[3]s(%[1]s_out); ", name, o.Expression, put)
		fmt.Fprintf(&after, "__xr::ptx::give(%s_out, %[1]s); ", name)
	}
	for text != "" {
		text = strings.TrimSpace(t.translateFirst(text))
	}
	labels := ""
	for _, jump := range t.jumps {
		if !slices.Contains(t.labels, jump) {
			panic(refusal("a branch to another statement"))
		}
	}
	if len(t.labels) > 0 {
		labels = "__label__ " + strings.Join(t.labels, ", ") + "; "
	}
	for _, local := range t.locals {
		fmt.Fprintf(&before, "[[maybe_unused]] __xr::ptx::word %s = 0; ", local)
	}
	return "do { " + labels + before.String() + t.code.String() + after.String() + "} while (0)", nil
}

// translateFirst translates what the text starts with, and returns the rest.
func (t *translator) translateFirst(text string) string {
	if text[0] == '{' {
		t.scopes = append(t.scopes, map[string]string{})
		return text[1:]
	}
	if text[0] == '}' {
		t.scopes = t.scopes[:max(len(t.scopes)-1, 0)]
		return text[1:]
	}
	if text[0] == ';' {
		return text[1:]
	}
	if found := label.FindStringSubmatch(text); found != nil {
		t.labels = append(t.labels, labelName(found[1]))
		t.code.WriteString(labelName(found[1]) + ":; ")
		return text[strings.IndexByte(text, ':')+1:]
	}
	found := statement.FindStringSubmatch(text)
	if found == nil {
		panic(refusal(fmt.Sprintf("%.40q", text)))
	}
	predicate, opcode, operands := found[1], found[2], found[3]
	if strings.HasPrefix(opcode, ".reg") {
		t.declare(opcode, operands)
		return text[len(found[0]):]
	}
	in := &instruction{translator: t, opcode: opcode, operands: operand.FindAllString(operands, -1)}
	if predicate != "" {
		fmt.Fprintf(&t.code, "if (%s) ", in.word(predicate))
	}
	fmt.Fprintf(&t.code, "{ %s; } ", in.translate())
	return text[len(found[0]):]
}

func labelName(label string) string { return "__xr_label_" + notInName.ReplaceAllString(label, "_") }

func (t *translator) declare(opcode, list string) {
	if strings.Contains(opcode+list, ".v") || strings.Contains(opcode+list, "128") {
		panic(refusal("a register of over 64 bits"))
	}
	scope := t.registers
	if len(t.scopes) > 0 {
		scope = t.scopes[len(t.scopes)-1]
	}
	for _, name := range strings.Fields(strings.ReplaceAll(list, ",", " ")) {
		names := []string{name}
		if run := numbered.FindStringSubmatch(name); run != nil {
			count, _ := strconv.Atoi(run[2])
			for names = nil; len(names) < count; {
				names = append(names, fmt.Sprint(run[1], len(names)))
			}
		}
		for _, name := range names {
			if !strings.HasPrefix(name, ".") {
				scope[name] = fmt.Sprint("__xr_t", len(t.locals))
				t.locals = append(t.locals, scope[name])
				t.predicates[scope[name]] = strings.Contains(opcode+list, ".pred")
			}
		}
	}
}

func (t *translator) register(name string) (variable string, found bool) {
	for _, scope := range slices.Backward(t.scopes) {
		if variable, found = scope[name]; found {
			return variable, true
		}
	}
	variable, found = t.registers[name]
	return variable, found
}
