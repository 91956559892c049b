package rewrite

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// token is one token of the user's code, and the edits made to it.
type token struct {
	text       string
	start      int
	file       string
	line       int
	partner    int  // for a bracket, the index of the other one
	fileScope  bool // only namespaces and extern "C" blocks enclose it
	replaced   bool
	removed    bool
	newText    string
	before     string
	after      string
	identifier bool
}

// unit is a preprocessed translation unit.
type unit struct {
	text   string
	tokens []token
}

const wordCharacter = `[\w$\\[:^ascii:]]`

var (
	// lineMarker matches a line such as `# 12 "kernel.cu" 2`.
	// Its last group is there on entering a system header.
	lineMarker = regexp.MustCompile(`^# (\d+) "(.*)"( 1 3)?`)

	// nextToken's group holds an identifier. Of a raw string it matches only the start.
	nextToken = regexp.MustCompile(`^(?s:` + strings.Join([]string{
		`"(?:[^"\\\n]|\\.)*"`,
		`'(?:[^'\\\n]|\\.)*'`,
		`(?:u8|[uUL])?R"[^\s()\\]{0,16}\(`,
		`\.?\d(?:[eEpP][+-]|[.']|` + wordCharacter + `)*`,
		`(` + wordCharacter + `+)`,
		`<<<|<<=|>>=|\.\.\.|::|->|\+\+|--|<<|>>|&&|\|\||[-<>=!+*/%&|^]=|.`,
	}, "|") + `)`)
)

// withoutQualifiers makes plain C++ of a library that is installed among the system's headers. No column moves.
var withoutQualifiers = strings.NewReplacer("__device__", "          ", "__host__", "        ", "__forceinline__", "inline         ")

// scan leaves out the built-in headers and the system's.
func scan(text, builtinDir string) *unit {
	u, system := &unit{text: text}, map[string]bool{}
	file, line, builtin := "", 1, false
	for at := 0; at < len(text); {
		switch c := text[at]; {
		case c == '\n':
			line++
			at++
		case c <= ' ':
			at++
		case builtin || c == '#' && (at == 0 || text[at-1] == '\n'):
			skipped, _, _ := strings.Cut(text[at:], "\n")
			if marker := lineMarker.FindStringSubmatch(skipped); marker != nil {
				next, _ := strconv.Atoi(marker[1])
				file, line = marker[2], next-1
				system[file] = system[file] || marker[3] != ""
				builtin = system[file] || strings.HasPrefix(strings.TrimPrefix(file, "./"), builtinDir)
			}
			if system[file] && strings.Contains(skipped, "__device__") {
				u.text = u.text[:at] + withoutQualifiers.Replace(skipped) + u.text[at+len(skipped):]
			}
			at += len(skipped)
		default:
			word, identifier := firstToken(text[at:])
			u.tokens = append(u.tokens, token{text: word, start: at, file: file, line: line, identifier: identifier})
			line += strings.Count(word, "\n")
			at += len(word)
		}
	}
	return u
}

func firstToken(text string) (word string, identifier bool) {
	match := nextToken.FindStringSubmatch(text)
	word = match[0]
	if opening, raw := strings.CutSuffix(word, "("); raw && opening != "" {
		closing := ")" + opening[strings.IndexByte(opening, '"')+1:] + `"`
		if end := strings.Index(text[len(word):], closing); end >= 0 {
			word = text[:len(word)+end+len(closing)]
		}
	}
	return word, match[1] != ""
}

// pairBrackets links each bracket to its partner. One that has none is linked to itself, so that
// malformed code passes through for the compiler to report.
func (u *unit) pairBrackets() {
	var open []int
	nested := 0 // the open brackets that do not begin a namespace
	for i := range u.tokens {
		t := &u.tokens[i]
		t.partner, t.fileScope = i, nested == 0
		switch t.text {
		case "(", "[", "{":
			open = append(open, i)
			if nested > 0 || !u.opensNamespace(i) {
				nested++
			}
		case ")", "]", "}":
			if len(open) > 0 {
				t.partner, open = open[len(open)-1], open[:len(open)-1]
				u.tokens[t.partner].partner = i
				nested = max(nested-1, 0)
			}
		}
	}
}

func (u *unit) isBalanced() bool {
	return !anyIn(0, len(u.tokens), func(i int) bool {
		pair := u.at(min(i, u.tokens[i].partner)) + u.at(max(i, u.tokens[i].partner))
		return u.is(i, "(", ")", "[", "]", "{", "}") && pair != "()" && pair != "[]" && pair != "{}"
	})
}

// remove has sweep take the tokens in [from, to) away.
func (u *unit) remove(from, to int) {
	for i := from; i < to; i++ {
		u.tokens[i].removed = true
	}
}

func (u *unit) restore(from, to int) {
	for i := from; i < to; i++ {
		u.tokens[i].removed = false
	}
}

// endWithSemicolon puts one in place of the closing brace of a body that has been removed.
func (u *unit) endWithSemicolon(brace int) {
	u.tokens[brace].text, u.tokens[brace].removed = ";", false
	u.replace(brace, ";")
}

// sweep blanks the removed tokens in the text and forgets them, which renumbers the others.
func (u *unit) sweep() {
	text := []byte(u.text)
	u.tokens = slices.DeleteFunc(u.tokens, func(t token) bool {
		for i := t.start; t.removed && i < t.start+len(t.text); i++ {
			if text[i] != '\n' {
				text[i] = ' '
			}
		}
		return t.removed
	})
	u.text = string(text)
	u.pairBrackets()
}

// place names the file and line of a token, as a compiler would.
func (u *unit) place(i int) string { return u.tokens[i].file + ":" + strconv.Itoa(u.tokens[i].line) }

func (u *unit) opensNamespace(i int) bool {
	return u.is(i, "{") && (u.is(i-2, "extern") || u.contains(u.statementStart(i), i, "namespace"))
}

// at returns the text of a token, or "" beyond either end.
func (u *unit) at(i int) string {
	if i < 0 || i >= len(u.tokens) {
		return ""
	}
	return u.tokens[i].text
}

func (u *unit) is(i int, texts ...string) bool { return slices.Contains(texts, u.at(i)) }

func (u *unit) isIdentifier(i int) bool { return u.at(i) != "" && u.tokens[i].identifier }

// next steps over a token, or over all that a bracket encloses.
func (u *unit) next(i int) int {
	if u.is(i, "(", "[", "{") {
		return u.tokens[i].partner + 1
	}
	return i + 1
}

// find returns the first of texts in [from, to) that no bracket there encloses, or else to.
func (u *unit) find(from, to int, texts ...string) int {
	for i := from; i < to; i = u.next(i) {
		if u.is(i, texts...) {
			return i
		}
	}
	return to
}

// anyIn looks at every token in [from, to), whatever encloses it.
func anyIn(from, to int, test func(i int) bool) bool {
	for i := from; i < to; i++ {
		if test(i) {
			return true
		}
	}
	return false
}

func (u *unit) contains(from, to int, texts ...string) bool {
	return anyIn(from, to, func(i int) bool { return u.is(i, texts...) })
}

func (u *unit) mentions(from, to int, names map[string]bool) bool {
	return anyIn(from, to, func(i int) bool { return names[u.at(i)] })
}

func (u *unit) statementStart(i int) int {
	for i > 0 && !u.is(i-1, ";", "{", "}") {
		i--
	}
	return i
}

func (u *unit) join(from, to int) string {
	var words []string
	for i := from; i < to; i++ {
		words = append(words, u.at(i))
	}
	return strings.Join(words, " ")
}

func (u *unit) replace(i int, text string) { u.tokens[i].replaced, u.tokens[i].newText = true, text }

func (u *unit) erase(from, to int) {
	for i := from; i < min(to, len(u.tokens)); i++ {
		u.replace(i, "")
	}
}

// String applies the edits. Lines stay where they were, and columns where they can.
func (u *unit) String() string {
	var out strings.Builder
	done := 0
	for _, t := range u.tokens {
		if !t.replaced && t.before == "" && t.after == "" {
			continue
		}
		text := t.text
		if t.replaced {
			text = t.newText + strings.Repeat(" ", max(len(t.text)-len(t.newText), 0))
		}
		out.WriteString(u.text[done:t.start] + t.before + text + t.after)
		done = t.start + len(t.text)
	}
	out.WriteString(u.text[done:])
	return out.String()
}
