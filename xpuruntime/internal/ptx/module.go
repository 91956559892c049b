package ptx

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// Module is PTX as a list of its top-level statements.
type Module struct {
	statements []statement
	byName     map[string][]int // a function may be declared before it is defined
	pragmas    []int
}

type statement struct {
	text string
	kind string // entry, func, global, const or shared
	body int    // where the instructions of a definition begin, or 0
}

const firstWithWait = 90 // the architecture that brought griddepcontrol

var (
	commentOrString = regexp.MustCompile(`(?s)"[^"\n]*"|//[^\n]*|/\*.*?\*/`)
	header          = regexp.MustCompile(`^\s*\.version\s+[\d.]+\s+\.target\s+sm_(\d+)[a-z]?\s+\.address_size\s+64\s`)
	declaration     = regexp.MustCompile(`^(?:\.(?:visible|extern|weak|common)\s+)*\.(entry|func|global|const|shared)\b` +
		`(?:\s*\.attribute\s*\([^)]*\)|\s*\([^)]*\)|\s*\.align\s+\d+|\s*\.\w+)*\s*([\w$%]+)`)
)

// Parse returns nil unless the text is for a GPU that can wait, and plain enough to take apart. Code with
// line numbers is not, so debuggers and profilers see the build that the user asked for. Nor is code that
// calls through pointers, which would have to mean the same in two modules.
func Parse(text string) *Module {
	text = commentOrString.ReplaceAllStringFunc(text, func(found string) string {
		if found[0] == '"' {
			return found
		}
		return " "
	})
	match := header.FindStringSubmatch(text)
	if match == nil || strings.Contains(text, ".callprototype") || strings.Contains(text, ".calltargets") {
		return nil
	}
	if architecture, _ := strconv.Atoi(match[1]); architecture < firstWithWait {
		return nil
	}
	m := &Module{byName: map[string][]int{}}
	for rest := strings.TrimSpace(text[len(match[0]):]); rest != ""; {
		s := firstStatement(rest)
		if name := declaration.FindStringSubmatch(s.text); name != nil {
			s.kind, m.byName[name[2]] = name[1], append(m.byName[name[2]], len(m.statements))
		} else if strings.HasPrefix(s.text, ".pragma") {
			m.pragmas = append(m.pragmas, len(m.statements))
		} else {
			return nil
		}
		m.statements, rest = append(m.statements, s), strings.TrimSpace(rest[len(s.text):])
	}
	return m
}

// firstStatement returns the text up to a semicolon or the end of a body, or nothing if neither comes.
func firstStatement(text string) statement {
	depth, body, initialised := 0, 0, false
	for i := range len(text) {
		switch c := text[i]; {
		case c == '=' && depth == 0:
			initialised = true
		case c == '{':
			if depth++; depth == 1 && !initialised {
				body = i + 1
			}
		case c == '}':
			if depth--; depth == 0 && !initialised {
				return statement{text: text[:i+1], body: body}
			}
		case c == ';' && depth == 0 && !isEntryPragma(text[:i]):
			return statement{text: text[:i+1]}
		}
	}
	return statement{}
}

// isEntryPragma reports whether text ends in a pragma that stands between a kernel's parameters and its body.
func isEntryPragma(text string) bool { return strings.Index(text, ".pragma") > 0 }

// reach returns the statements that a name leads to, and the pragmas, in their order.
func (m *Module) reach(name string) []statement {
	indices, seen := slices.Clone(m.byName[name]), map[string]bool{name: true}
	for i := 0; i < len(indices); i++ {
		for word := range strings.FieldsFuncSeq(m.statements[indices[i]].text, endsName) {
			if more := m.byName[word]; more != nil && !seen[word] {
				seen[word], indices = true, append(indices, more...)
			}
		}
	}
	indices = append(indices, m.pragmas...)
	slices.Sort(indices)
	reached := make([]statement, len(indices))
	for i, index := range indices {
		reached[i] = m.statements[index]
	}
	return reached
}

func endsName(r rune) bool { return strings.ContainsRune(" \t\r\n,;:=+-*()[]{}<>@!|&", r) }
