package rewrite

// These take apart the body of a function, whose brackets are balanced. No result lies beyond to.

// skipLabels returns the index after the labels and attributes that a statement begins with.
func (r *rewriter) skipLabels(i, to int) int {
	for i < to {
		switch {
		case r.is(i, "case"):
			i = r.unpairedColon(i, to) + 1
		case r.isIdentifier(i) && r.is(i+1, ":"):
			i += 2
		case r.is(i, "[") && r.is(i+1, "[") && r.is(r.next(i), "{", "if", "for", "while", "do", "switch", "case", "default"):
			i = r.next(i)
		default:
			return i
		}
	}
	return to
}

// unpairedColon returns the first that belongs to no ? in [from, to), or else to.
func (r *rewriter) unpairedColon(from, to int) int {
	i := r.find(from, to, ":", "?")
	for i < to && r.is(i, "?") {
		i = r.find(r.unpairedColon(i+1, to)+1, to, ":", "?")
	}
	return i
}

// header returns the parenthesis after the if, for, while or switch at i, or 0 for any other statement.
func (r *rewriter) header(i int) int {
	open := i + 1
	if r.is(open, "constexpr") {
		open++
	}
	if !r.is(i, "if", "for", "while", "switch") || !r.is(open, "(") {
		return 0
	}
	return open
}

// statementEnd returns the index after the statement at i.
func (r *rewriter) statementEnd(i, to int) int {
	switch i = r.skipLabels(i, to); {
	case i >= to:
		return to
	case r.is(i, "{"):
		return r.next(i)
	case r.header(i) != 0:
		end := r.statementEnd(r.next(r.header(i)), to)
		if r.is(i, "if") && r.is(end, "else") {
			return r.statementEnd(end+1, to)
		}
		return end
	case r.is(i, "try") && r.is(i+1, "{"):
		for i = r.next(i + 1); r.is(i, "catch") && r.is(i+1, "("); {
			i = r.next(r.next(i + 1))
		}
		return min(i, to)
	case r.is(i, "do"):
		i = r.statementEnd(i+1, to)
	}
	return min(r.find(i, to, ";")+1, to)
}

// nextComma passes over what may be the arguments of a template.
func (r *rewriter) nextComma(i, to int) int {
	for i = r.find(i, to, ",", "<"); i < to && r.is(i, "<"); {
		i = r.find(r.skipAngles(i, to), to, ",", "<")
	}
	return i
}

// startsExpression reports whether what starts at i cannot be a declaration.
func (r *rewriter) startsExpression(i int) bool {
	for r.isIdentifier(i) && r.is(i+1, "::") {
		i += 2
	}
	if r.is(i, "*", "(", "++", "--", "return", "reinterpret_cast", "const_cast", "static_cast") {
		return true
	}
	after := i + 1
	if r.is(after, "(") && !r.is(after+1, "*", "&") { // a call
		after = r.next(after)
	}
	return r.isIdentifier(i) && !r.is(i, "auto") && r.skipAttribute(after) == after &&
		(r.is(after, "[", ".", "->", "++", "--", ",") || r.is(after, assignments...))
}

// lambdaBody returns the opening brace of a lambda that starts at i, in [from, to), or 0.
func (r *rewriter) lambdaBody(i, from, to int) int {
	if !r.is(i, "[") || r.is(i+1, "[") || i > from && !r.is(i-1, "=", ",", "return", "?", ":") {
		return 0
	}
	if body := r.find(i, to, "{", ";", "=", "requires"); body < to && r.is(body, "{") {
		return body
	}
	return 0
}

// functionsIn lists the functions that have bodies, with those of classes.
func (r *rewriter) functionsIn(items []item) (functions []item) {
	eachItem(items, func(it item) {
		if it.kind == functionItem && it.body != 0 && !r.tokens[it.body].replaced {
			functions = append(functions, it)
		}
	})
	return functions
}
