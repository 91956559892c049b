package rewrite

// volatiles is what a source declares volatile.
type volatiles struct {
	// names has the variables and the ways to read as if they were volatile. It is empty if the code has no way to
	// see another thread's store except the atomic functions.
	names    map[string]bool
	types    map[string]bool // volatile itself, and the aliases that hold it
	declared []int           // the names of variables, and of functions that return something volatile
}

func (r *rewriter) findVolatiles() volatiles {
	v := volatiles{names: map[string]bool{}, types: map[string]bool{"volatile": true}}
	for i := range r.tokens {
		if r.tokens[i].replaced || !v.types[r.at(i)] {
			continue
		}
		v.names[r.at(i)] = true
		start := r.statementStart(i)
		declare := func(name int) {
			v.names[r.at(name)] = true
			if r.is(start, "typedef") {
				v.types[r.at(name)] = true
			} else {
				v.declared = append(v.declared, name)
			}
		}
		if r.is(start, "using") && r.is(start+2, "=") {
			v.types[r.at(start+1)] = true
		} else if r.is(start, "auto") && r.isIdentifier(start+2) && r.is(start+1, "*", "&") {
			declare(start + 2)
		} else if r.is(start, "auto") && r.is(start+2, "=") {
			declare(start + 1)
		}
		after := r.typeEnd(i)
		switch {
		case r.is(after, "(") && r.is(after+1, "*", "&") && r.isIdentifier(after+2):
			declare(after + 2)
		case after == i+1 || !r.isIdentifier(after-1):
		case r.is(after, "=", ";", ",", ")", "["):
			declare(after - 1)
		case r.is(after, "(", "{", ":") && !r.is(after-1, "const", "noexcept"):
			v.declared = append(v.declared, after-1)
		}
		end := r.find(after, len(r.tokens), ";", ")", "{", "}")
		for at := r.find(after, end, ","); at < end; at = r.find(at+1, end, ",") { // further declarators
			if r.is(at+1, "*", "&") && r.isIdentifier(at+2) {
				declare(at + 2)
			} else if r.is(end, ";") && r.isIdentifier(at+1) && r.is(at+2, "[", ",", ";") {
				declare(at + 1)
			}
		}
	}
	return v
}

// typeEnd passes over the rest of the type that the word at i is in, and any name that it declares.
func (r *rewriter) typeEnd(i int) int {
	for i++; ; {
		switch {
		case r.skipAttribute(i) != i:
			i = r.skipAttribute(i)
		case r.is(i, "<"):
			i = r.skipAngles(i, len(r.tokens))
		case r.isIdentifier(i) || r.is(i, "*", "&", "::"):
			i++
		default:
			return i
		}
	}
}
