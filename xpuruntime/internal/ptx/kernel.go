package ptx

import (
	"regexp"
	"strings"
)

// Kernel is one kernel, and all that it needs of its module.
type Kernel struct {
	// LoadsInOrder says that a loop both stores and makes non-coherent loads. The compiler may issue those
	// ahead of earlier turns' stores, and coherent ones it may not, so many turns would take longer.
	LoadsInOrder bool

	statements []statement
}

// maxBytes leaves out kernels that take long to assemble, and too long to run for a microsecond to show.
const maxBytes = 128 << 10

var (
	// Constants, textures, surfaces and tensor maps have caches of their own, which the wait does not speak for.
	unwaitable = regexp.MustCompile(`\b(griddepcontrol|ldu|tex|tld4|txq|suld|sust|sured|suq|prefetchu?|tensormap)\s*\.|\.(const|tensor)\b`)

	ownVariable = regexp.MustCompile(`[;{}]\s*\.global\b`)

	// The compiler's own tables and strings, which nobody can write, may exist twice.
	compilersData = regexp.MustCompile(`^(\$str|__unnamed_|__cudart_|__const_)`)

	nonCoherent = regexp.MustCompile(`\.nc\b`)

	// The assembler may fuse such a product with a sum, depending on where it can put the two.
	fusable = regexp.MustCompile(`\bmul(\.ftz|\.sat)*\.b?f\d`)
)

// Kernel returns the kernel with this symbol, or nil if it cannot be made to wait at no cost to its result.
func (m *Module) Kernel(symbol string) *Kernel {
	k, entries, size := &Kernel{statements: m.reach(symbol)}, 0, 0
	for _, s := range k.statements {
		if size += len(s.text); size > maxBytes || !s.mayBeCopied() {
			return nil
		}
		if s.kind == "entry" {
			entries++
		}
	}
	if entries != 1 {
		return nil
	}
	fuses := false
	for _, s := range k.statements {
		inLoop, elsewhere := loadsAfterStores(s.text[s.body:])
		if elsewhere {
			return nil
		}
		k.LoadsInOrder, fuses = k.LoadsInOrder || inLoop, fuses || fusable.MatchString(s.text)
	}
	if k.LoadsInOrder && fuses {
		return nil
	}
	return k
}

func (s *statement) mayBeCopied() bool {
	name := func() string { return declaration.FindStringSubmatch(s.text)[2] }
	switch s.kind {
	case "global":
		return compilersData.MatchString(name())
	case "func":
		if strings.HasPrefix(s.text, ".extern") {
			return name() == "__assertfail"
		}
	case "entry":
		// How many clusters fit on the device is another sum than how many blocks do.
		if s.body == 0 || strings.Contains(s.text[:s.body], ".reqnctapercluster") {
			return false
		}
	}
	return !unwaitable.MatchString(s.text) && !ownVariable.MatchString(s.text)
}

// An Entry is what a kernel does once it has waited for those that it depends on.
type Entry string

// The entries.
const (
	// Proceed does nothing more.
	Proceed Entry = ""
	// Release lets the kernels that depend on this one be launched, and wait in their turn. To release
	// before the wait is a little faster, but then over a hundred kernels may wait on the device.
	Release Entry = "griddepcontrol.launch_dependents;\n"
	// CheckGuard ends the kernel if the word that one more parameter points to is 0.
	CheckGuard Entry = `{
.reg .u64 %xpu_address;
.reg .u32 %xpu_word;
.reg .pred %xpu_skip;
ld.param.u64 %xpu_address, [xpu_guard];
ld.global.u32 %xpu_word, [%xpu_address];
setp.eq.u32 %xpu_skip, %xpu_word, 0;
@%xpu_skip ret;
}
`
)

// Waiting returns the statements of a module in which the kernel begins by waiting.
func (k *Kernel) Waiting(then Entry) string {
	var text strings.Builder
	for _, s := range k.statements {
		if s.kind == "entry" {
			head := s.text[:s.body]
			if then == CheckGuard {
				head = withParameter(head, ".param .u64 xpu_guard")
			}
			s.text = head + "\ngriddepcontrol.wait;\n" + string(then) + s.text[s.body:]
		}
		text.WriteString(nonCoherent.ReplaceAllString(s.text, "") + "\n")
	}
	return text.String()
}

func withParameter(head, parameter string) string {
	others, rest, _ := strings.Cut(head, ")")
	if strings.Contains(others, ".param") {
		others += ", "
	}
	return others + parameter + ")" + rest
}
