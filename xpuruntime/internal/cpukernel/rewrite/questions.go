package rewrite

import (
	"regexp"
	"strings"
)

// questions holds what code asks about without calling or reading it, as a trait does. Device code
// may ask about the host's declarations, and gets another answer if one is missing.
type questions struct {
	operands   map[string]bool // each token of an unevaluated operand
	functions  map[string]bool // the names and operators that may be a function's there
	members    map[string]bool // those after :: that are not called, as in &T::size
	traits     bool            // it uses one of the library's that try a conversion or an operator
	byName     bool            // or something that makes those look for a virtual function, or one such as begin
	constructs bool            // it asks whether a type can be constructed
}

func newQuestions() questions {
	return questions{operands: map[string]bool{}, functions: map[string]bool{}, members: map[string]bool{}}
}

var libraryTrait = regexp.MustCompile(`^_*is_(nothrow_|trivially_)?(convertible|assignable|invocable|swappable|abstract)|` +
	`^(invoke_result|result_of|common_type)(_t)?$|^(convertible_to|assignable_from|invocable|predicate|regular|ranges)$|` +
	`^(equality_comparable|totally_ordered|three_way_comparable)`)

var namingTrait = regexp.MustCompile(`swappable|abstract|^(regular|ranges|span)$`)

// noteQuestions reads the tokens in [from, to) that stay.
func (r *rewriter) noteQuestions(q *questions, from, to int) {
	for i, operandEnd := from, 0; i < to; i++ {
		if r.tokens[i].removed {
			continue
		}
		word := r.at(i)
		if i < operandEnd {
			q.operands[word] = true
			isCall := r.is(i+1, "(", "<")
			isOperator := !r.isIdentifier(i) && (word != "(" || !r.isAskingWord(i-1))
			q.functions[word] = q.functions[word] || isCall || isOperator
		}
		if r.is(i-1, "::") && !r.is(i+1, "(", "::") && !(r.is(i+1, "<") && r.is(r.skipAngles(i+1, to), "(")) {
			q.operands[word], q.members[word] = true, true
			q.members[r.at(i+1)] = q.members[r.at(i+1)] || word == "operator"
		}
		if word == "constexpr" { // a constant may come of an array's type, as with std::size
			for at, end := i, r.find(i, to, ";", "{"); at < end; at++ {
				q.operands[r.at(at)] = q.operands[r.at(at)] || r.is(at-1, "(") && r.is(at+1, ")")
			}
		}
		if r.isAskingWord(i) {
			operandEnd = max(operandEnd, r.operandEnd(i))
		}
		q.constructs = q.constructs || r.isIdentifier(i) && strings.Contains(word, "_constructible")
		q.byName = q.byName || r.isIdentifier(i) && namingTrait.MatchString(word)
		q.traits = q.traits || r.isIdentifier(i) && (r.is(i-1, "::") || r.is(i+1, "<", "::") || strings.HasPrefix(word, "__")) &&
			libraryTrait.MatchString(word)
	}
}

func (r *rewriter) isAskingWord(i int) bool {
	return r.is(i, "decltype", "sizeof", "noexcept", "requires", "alignof", "__alignof__", "__decltype", "__typeof__", "__typeof")
}

// operandEnd returns the index after the operand of the word at i.
func (r *rewriter) operandEnd(i int) int {
	end := i + 1
	if r.is(end, "(") {
		end = r.next(end)
	} else if r.is(i, "sizeof") {
		for r.isIdentifier(end) || r.is(end, "*", "&", "::", ".", "->", "(", "[") {
			end = r.next(end)
		}
	}
	if r.is(i, "requires") && r.is(end, "{") {
		end = r.next(end)
	}
	return end
}
