package rewrite

import "fmt"

// volatileNames returns the names declared volatile, and the ways to read as if they were. It is
// empty if the code has no way to see another thread's store except the atomic functions.
func (r *rewriter) volatileNames() map[string]bool {
	names, types := map[string]bool{}, map[string]bool{"volatile": true}
	for i := range r.tokens {
		if r.tokens[i].replaced || !types[r.at(i)] {
			continue
		}
		names[r.at(i)] = true
		start := r.statementStart(i)
		if r.is(start, "using") && r.is(start+2, "=") {
			types[r.at(start+1)] = true
		} else if r.is(start, "auto") && r.isIdentifier(start+2) && r.is(start+1, "*", "&") {
			names[r.at(start+2)] = true
		} else if r.is(start, "auto") && r.is(start+2, "=") {
			names[r.at(start+1)] = true
		}
		for at := i + 1; r.isIdentifier(at) || r.is(at, "*", "&", "::"); at++ {
			if r.isIdentifier(at) && r.is(at+1, "=", ";", ",", ")", "[") {
				names[r.at(at)] = true
				types[r.at(at)] = types[r.at(at)] || r.is(start, "typedef")
			}
		}
		for at, end := i, r.find(i, len(r.tokens), ";", ")", "{", "}"); at < end; at = r.find(at+1, end, ",") {
			if r.is(at, ",") && r.is(at+1, "*") && r.isIdentifier(at+2) { // a further declarator
				names[r.at(at+2)] = true
			}
		}
	}
	return names
}

// keepWarpsInStep serves older code that counts on a warp moving as one, such as
// `s[t] += s[t + 16];` on volatile memory. At each step, every lane of a warp gets one turn.
func (r *rewriter) keepWarpsInStep(volatiles map[string]bool) {
	steps := make([]int, len(r.tokens))
	for i := range r.tokens {
		steps[i] = r.addSteps(i, volatiles)
	}
	for i := range r.tokens {
		if r.is(i, "if") && r.is(i+1, "(") {
			r.evenBranches(i, steps)
		}
	}
}

// evenBranches has the lanes on the shorter side of an if statement idle, so that both sides leave it together.
func (r *rewriter) evenBranches(i int, steps []int) {
	end := r.tokens[i+1].partner
	after, extra := r.stepsOfStatement(end+1, steps)
	if r.is(after, "else") {
		_, otherwise := r.stepsOfStatement(after+1, steps)
		extra -= otherwise
	}
	if mayDeclare := r.find(i+2, end, "=", ";", "{") < end; extra != 0 && !mayDeclare {
		r.tokens[i+1].after += fmt.Sprintf("__xr::even_branches(%d, static_cast<bool>((", extra)
		r.tokens[end].before += ")))"
	}
}

// stepsOfStatement returns the end of the statement at i, and the steps of its longest path. A loop counts once.
func (r *rewriter) stepsOfStatement(i int, steps []int) (end, count int) {
	switch {
	case i >= len(r.tokens):
		return i, 0
	case r.is(i, "{"):
		for at := i + 1; at < r.tokens[i].partner; {
			next, more := r.stepsOfStatement(at, steps)
			at, count = next, count+more
		}
		return r.next(i), count
	case r.is(i, "if", "for", "while", "switch"):
		end, count = r.stepsOfStatement(r.next(r.find(i, len(r.tokens), "(")), steps)
		if r.is(i, "if") && r.is(end, "else") {
			last, otherwise := r.stepsOfStatement(end+1, steps)
			return last, max(count, otherwise)
		}
		return end, count
	case r.is(i, "do"):
		end, count = r.stepsOfStatement(i+1, steps)
		return r.find(end, len(r.tokens), ";") + 1, count
	}
	return r.find(i, len(r.tokens), ";", "}") + 1, steps[i]
}

// addSteps counts those that it gives to an assignment that starts at i and uses volatile memory.
// The lanes catch up before it, all read before any writes, and all write before any goes on.
func (r *rewriter) addSteps(i int, volatiles map[string]bool) (steps int) {
	afterHeader := r.is(i-1, ")") && r.is(r.tokens[i-1].partner-1, "if", "for", "while", "constexpr")
	if r.tokens[i].fileScope || !afterHeader && !r.is(i-1, ";", "{", "}", "else") ||
		r.is(i, "if", "else", "for", "while", "do", "switch", "using", "template") {
		return 0
	}
	end := r.find(i, len(r.tokens), ";", ",", "{", ")", "}")
	operator := r.find(i, end, assignments...)
	if operator == end || !r.is(end, ";") || r.is(operator-1, "operator") {
		return 0
	}
	target := i
	for r.is(target, "(") && r.next(target) == operator-(target-i) { // as a macro leaves it
		target++
	}
	reads, writes := r.usesMemory(operator+1, end, volatiles), r.startsAccess(target, operator, volatiles)
	givesValue := r.is(end+1, "}") && r.is(end+2, ")") && r.is(r.tokens[end+1].partner-1, "(") // ({ ... })
	switch {
	case givesValue:
	case reads && writes:
		r.tokens[i].before += "__xr::step(), "
		r.tokens[operator].after += " __xr::step("
		r.tokens[end].before += "), __xr::step()"
		return 3
	case writes:
		r.tokens[i].before += "__xr::step(), "
		r.tokens[end].before += ", __xr::step()"
		return 2
	case reads:
		r.tokens[operator].after += " (__xr::step(), "
		r.tokens[end].before += ")"
		return 1
	}
	return 0
}

// usesMemory reports whether [from, to) reaches through a volatile pointer or array.
func (r *rewriter) usesMemory(from, to int, volatiles map[string]bool) bool {
	return anyIn(from, to, func(i int) bool { return r.startsAccess(i, to, volatiles) })
}

// startsAccess knows `v[…]`, `*v`, and the same with an expression or a cast in the place of v.
func (r *rewriter) startsAccess(i, to int, volatiles map[string]bool) bool {
	star := r.is(i, "*")
	if star {
		i++
	}
	end := r.next(i)
	if r.is(i, "reinterpret_cast", "const_cast", "static_cast") {
		end = r.next(r.find(i, to, "("))
	}
	return end <= to && (star || r.is(end, "[")) && r.mentions(i, end, volatiles)
}
