package rewrite

import (
	"strconv"
	"strings"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/cpukernel/ptx"
)

// rewriteAsm turns inline PTX into C++. What has no translation is an error only where it is reached.
func (r *rewriter) rewriteAsm(i int) {
	open := i + 1
	for r.is(open, "volatile", "__volatile__", "__volatile", "inline") {
		open++
	}
	if !r.is(open, "(") || r.tokens[open].partner == open {
		return
	}
	statement := r.readAsm(open)
	r.erase(i, r.next(open))
	if r.tokens[i].fileScope {
		return
	}
	code, err := ptx.Translate(statement)
	if err != nil {
		code = r.callUnsupported(i, "inline PTX ("+err.Error()+")")
	}
	r.replace(i, code)
}

func (r *rewriter) readAsm(open int) (s ptx.Statement) {
	for i, section := open+1, 0; i < r.tokens[open].partner; i = r.next(i) {
		switch {
		case r.is(i, ":", "::"):
			section += len(r.at(i))
		case section == 0:
			s.Text += unquote(r.at(i))
		case r.is(i, "(") && section <= 2:
			s.Operands = append(s.Operands, ptx.Operand{Constraint: unquote(r.at(i - 1)), Expression: r.join(i+1, r.tokens[i].partner)})
		}
	}
	return s
}

// unquote returns anything but a string literal as it is, which no PTX will match.
func unquote(literal string) string {
	if raw, isRaw := strings.CutPrefix(literal, `R"`); isRaw {
		delimiter, text, _ := strings.Cut(raw, "(")
		return strings.TrimSuffix(text, ")"+delimiter+`"`)
	}
	if text, err := strconv.Unquote(literal); err == nil {
		return text
	}
	return literal
}
