package rewrite

import "slices"

// A scope is a stretch of tokens in which a name leads to volatile memory.
type scope struct {
	from, to int
	use      nameUse
}

type nameUse int

const (
	asVariable nameUse = iota
	asMember           // after . or ->
	asFunction
)

// A tracer follows volatile memory from its declarations, by name alone. To mark too much costs only time.
type tracer struct {
	*rewriter
	functions []item
	scopes    map[string][]scope
	uses      []bool
}

// volatileUses marks the tokens that may read or write volatile memory that a warp shares, or call code that does.
func (r *rewriter) volatileUses(found volatiles, items []item) []bool {
	t := tracer{r, r.functionsIn(items), map[string][]scope{}, make([]bool, len(r.tokens))}
	for _, name := range found.declared {
		t.declare(name, found, items)
	}
	for i := range r.tokens {
		isCast := found.types[r.at(i)] && r.is(r.typeEnd(i), ")", ">", ">>")
		t.uses[i] = isCast && !r.tokens[i].replaced
	}
	for _, f := range t.functions {
		if r.find(r.next(f.params), f.body, "volatile") < f.body { // so is every member
			for i := f.body + 1; i < r.tokens[f.body].partner; i++ {
				t.uses[i] = r.isIdentifier(i) && !r.tokens[i].replaced
			}
		}
	}
	for t.mark(); t.spread(); {
		t.mark()
	}
	return t.uses
}

func (t *tracer) add(name string, where scope) (isNew bool) {
	if isNew = !slices.Contains(t.scopes[name], where); isNew {
		t.scopes[name] = append(t.scopes[name], where)
	}
	return isNew
}

func (t *tracer) declare(name int, found volatiles, items []item) {
	text, start, all := t.at(name), t.statementStart(name), len(t.tokens)
	isAlias := found.types[t.at(name-1)] && !t.is(name-1, "volatile") // it may be a pointer's
	indirect := isAlias || t.contains(max(name-3, start), name, "*", "&", "auto") || t.is(name+1, "[")
	shared := t.contains(start, name, "__shared__")
	block := t.enclosingBlock(name)
	inFunction := slices.IndexFunc(t.functions, func(f item) bool { return f.params < name && name < f.end })
	inClass := block >= 0 && !t.contains(t.statementStart(block), block, "(") &&
		t.contains(t.statementStart(block), block, "struct", "class", "union")
	switch {
	case t.is(name+1, "(") && inFunction < 0:
		t.add(text, scope{0, all, asFunction})
	case inFunction >= 0 && (!inClass || name < t.functions[inFunction].body):
		if indirect || shared {
			t.add(text, scope{name + 1, t.functions[inFunction].end, asVariable})
		}
	case t.is(t.find(name, all, ";", ")"), ")"): // a parameter of a prototype, or of a lambda outside any function
		for _, it := range items {
			if it.start < name && name < it.end && it.kind == variableItem {
				t.add(text, scope{name + 1, it.end, asVariable})
			}
		}
	case inClass:
		t.add(text, scope{0, all, asMember})
		t.add(text, scope{block, t.next(block), asVariable})
		for _, f := range t.functions {
			if len(f.qualifiers) > 0 {
				t.add(text, scope{f.body, f.end, asVariable})
			}
		}
	case indirect || shared:
		t.add(text, scope{name + 1, all, asVariable})
	}
}

func (t *tracer) mark() {
	for i, word := range t.tokens {
		for _, where := range t.scopes[word.text] {
			t.uses[i] = t.uses[i] || where.from <= i && i < where.to && !word.replaced && t.isUsed(i, where.use)
		}
	}
}

func (t *tracer) isUsed(i int, as nameUse) bool {
	switch as {
	case asFunction:
		return t.is(i+1, "(", "<")
	case asMember:
		return t.is(i-1, ".", "->") && !t.is(i-2, "threadIdx", "blockIdx", "blockDim", "gridDim")
	}
	return !t.is(i-1, ".", "->")
}

// spread adds the functions that have uses, and the names whose deduced types may be volatile. It reports whether
// any is new.
func (t *tracer) spread() (grew bool) {
	templates := map[string][]item{}
	for _, f := range t.functions {
		if f.template {
			templates[last(f.names)] = append(templates[last(f.names)], f)
		}
	}
	for _, f := range t.functions {
		if !slices.Contains(t.uses[f.body:f.end], true) {
			continue
		}
		if !f.kernel && last(f.names) != "operator" {
			grew = t.add(last(f.names), scope{0, len(t.tokens), asFunction}) || grew
		}
		for i := f.body; i < f.end; i++ {
			if t.is(i, "auto") {
				name := t.typeEnd(i) - 1
				if t.is(name+1, "=", ":") && t.binds(i, name, name+2, t.find(name, f.end, ";", ",", ")")) {
					grew = t.add(t.at(name), scope{name + 1, f.end, asVariable}) || grew
				}
			}
			for _, callee := range templates[t.at(i)] {
				grew = t.passArguments(i, callee) || grew
			}
		}
	}
	return grew
}

func (t *tracer) passArguments(call int, callee item) (grew bool) {
	open := call + 1
	if t.is(open, "<") {
		open = t.skipAngles(open, len(t.tokens))
	}
	if !t.is(open, "(") {
		return false
	}
	argument, parameter := open+1, callee.params+1
	for argument < t.tokens[open].partner && parameter < t.tokens[callee.params].partner {
		end, name := t.nextComma(argument, t.tokens[open].partner), t.typeEnd(parameter)-1
		isDeduced := anyIn(parameter, name, func(i int) bool { return t.isIdentifier(i) && t.namesType(callee, t.at(i)) })
		if isDeduced && t.isIdentifier(name) && t.binds(parameter, name, argument, end) {
			grew = t.add(t.at(name), scope{callee.body, callee.end, asVariable}) || grew
		}
		argument, parameter = end+1, t.nextComma(parameter, t.tokens[callee.params].partner)+1
	}
	return grew
}

// namesType reports whether a word is one of a template's type parameters.
func (t *tracer) namesType(template item, word string) bool {
	return anyIn(template.start, template.head, func(i int) bool { return t.is(i, "class", "typename") && t.is(i+1, word) })
}

// binds reports whether a name, whose type starts at typ, refers to what [from, to) uses and is no copy of its value.
func (t *tracer) binds(typ, name, from, to int) bool {
	if from >= to || !slices.Contains(t.uses[from:to], true) {
		return false
	}
	if t.contains(typ, name, "*") || t.contains(typ, name, "&") && !t.is(typ, "const") {
		return true
	}
	if t.is(from, "&", "[") { // an address or a lambda
		return true
	}
	isCall := anyIn(from, to, func(i int) bool { return t.isIdentifier(i) && t.is(i+1, "(") })
	return !isCall && !t.is(from, "*") && !t.contains(from, to, "[", "->")
}
