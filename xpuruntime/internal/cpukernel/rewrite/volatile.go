package rewrite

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
	}
	return names
}

// keepWarpInStep serves older code that counts on a warp moving as one, such as
// `s[t] += s[t + 16];` on volatile memory. If an assignment that uses such memory starts at i, the
// lanes catch up before it, and all read before any writes.
func (r *rewriter) keepWarpInStep(i int, volatiles map[string]bool) {
	afterHeader := r.is(i-1, ")") && r.is(r.tokens[i-1].partner-1, "if", "for", "while", "constexpr")
	if r.tokens[i].fileScope || !afterHeader && !r.is(i-1, ";", "{", "}", "else") ||
		r.is(i, "if", "else", "for", "while", "do", "switch", "using", "template") {
		return
	}
	end := r.find(i, len(r.tokens), ";", ",", "{", ")", "}")
	operator := r.find(i, end, assignments...)
	if operator == end || !r.is(end, ";") || r.is(operator-1, "operator") {
		return
	}
	reads, writes := r.usesMemory(operator+1, end, volatiles), r.startsAccess(i, operator, volatiles)
	if writes {
		r.tokens[i].before += "__xr::step(), "
	}
	if reads && writes {
		r.tokens[operator].after += " __xr::step("
	} else if reads {
		r.tokens[operator].after += " (__xr::step(), "
	}
	if reads {
		r.tokens[end].before += ")"
	}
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
