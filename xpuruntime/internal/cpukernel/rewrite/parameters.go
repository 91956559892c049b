package rewrite

import (
	"regexp"
	"slices"
)

// parameterNames returns the names in a list of parameters, with "" for one that has none.
func (u *unit) parameterNames(open int) (names []string) {
	name, named, angles, start := "", false, 0, open+1
	for i := start; i <= u.tokens[open].partner; i = u.next(i) {
		switch {
		case i == u.tokens[open].partner, angles <= 0 && u.is(i, ","):
			names = append(names, name)
			name, named, start = "", false, i+1
		case u.is(i, "<"):
			angles++
		case u.is(i, ">", ">>"):
			angles -= len(u.at(i))
		case named || angles > 0 || u.is(i, "const", "volatile", "__restrict__", "__restrict"):
		case u.is(i, "=", "["):
			named = true
		case u.is(i, "(") && u.is(i+1, "*", "&") && u.isIdentifier(u.tokens[i].partner-1):
			name, named = u.at(u.tokens[i].partner-1), true
		case u.isIdentifier(i) && i > start && !u.is(i, "char", "short", "int", "long", "float", "double"):
			name = u.at(i)
		default:
			name = ""
		}
	}
	return names
}

// parameterTypes returns the words of a list of parameters, without their names and default arguments.
func (u *unit) parameterTypes(open int) (words []string) {
	end, names := u.tokens[open].partner, u.parameterNames(open)
	for i := open + 1; i < end && u.join(open+1, end) != "void"; i++ {
		isName := slices.Contains(names, u.at(i)) && u.is(i+1, ",", ")", "[", "=") && !u.is(i-1, "::") &&
			!(u.is(i-1, "const", "struct") && u.is(i-2, "(", ","))
		if u.is(i, "=") {
			i = u.find(i, end, ",") - 1
		} else if !isName && !u.is(i, "__restrict__", "__restrict") {
			words = append(words, u.at(i))
		}
	}
	return words
}

var comment = regexp.MustCompile(`(?s://[^\n]*|/\*.*?\*/)`)

// ParameterNames looks for those of a kernel, by its unqualified name, in source that is not preprocessed.
func ParameterNames(source, kernel string) []string {
	u := scan(comment.ReplaceAllString(source, " "), "\x00")
	u.pairBrackets()
	for i := range u.tokens {
		if u.is(i, kernel) && u.is(i+1, "(") && u.is(u.next(i+1), "{") && u.contains(u.statementStart(i), i, "__global__") {
			return u.parameterNames(i + 1)
		}
	}
	return nil
}
