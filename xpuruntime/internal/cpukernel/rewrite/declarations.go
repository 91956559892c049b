package rewrite

import "strconv"

// function is a declaration of a function with a CUDA qualifier. Its fields are token indices.
type function struct {
	name          string
	kernel        bool
	start, params int
	body          int // 0 if it has none
}

// declaration is a name in the block that the token at scope opens, or at -1 outside any.
type declaration struct {
	name  string
	scope int
}

// skipAttribute returns the index after an attribute at i, or i if there is none.
func (r *rewriter) skipAttribute(i int) int {
	switch {
	case r.is(i, "__attribute__", "alignas", "__launch_bounds__") && r.is(i+1, "("):
		return r.next(i + 1)
	case r.is(i, "[") && r.is(i+1, "["):
		return r.next(i)
	}
	return i
}

// declarator finds the name that a declaration declares, and the token that follows it.
func (r *rewriter) declarator(from int) (name, end int) {
	name = from
	for i, angles := from, 0; ; {
		switch {
		case r.skipAttribute(i) != i:
			i = r.skipAttribute(i)
			continue
		case r.is(i, "decltype"):
			i++
		case r.is(i, "operator"):
			return i, r.find(i+2, len(r.tokens), "(", ";")
		case r.is(i, "", ";"), angles <= 0 && r.is(i, "(", "[", "{", "=", ","):
			return name, i
		case r.is(i, "<"):
			angles++
		case r.is(i, ">", ">>"):
			angles -= len(r.at(i))
		case angles <= 0 && r.isIdentifier(i):
			name = i
		}
		i = r.next(i)
	}
}

// rewriteDeclaration rewrites all the qualifiers of a declaration, given the first.
func (r *rewriter) rewriteDeclaration(first int) {
	start := r.statementStart(first)
	name, end := r.declarator(first)
	for i := first; i < max(end, first+1); i++ {
		if r.is(i, "__global__", "__device__", "__host__", "__shared__", "__constant__", "__managed__", "__forceinline__") {
			r.replace(i, "")
		}
	}
	isLambda := r.is(first-1, "]") && !r.is(r.tokens[first-1].partner+1, "[")
	switch {
	case isLambda, end >= len(r.tokens):
	case r.contains(first, end, "__shared__"):
		r.rewriteShared(start, first, end)
	case r.is(end, "(") && !r.is(end+1, "*"):
		r.rewriteFunction(function{name: r.at(name), start: start, params: end}, first)
	default:
		// The host may write it, so its value must not be folded into the code.
		r.addSpecifier(start, first, "__attribute__((used))")
		for i, last := name, r.find(end, len(r.tokens), ";"); i < last; i++ {
			if r.isIdentifier(i) {
				r.Variables[r.at(i)] = true
			}
		}
	}
}

// addSpecifier puts a specifier where the qualifier at first stood, or as near as C++ allows.
func (r *rewriter) addSpecifier(start, first int, specifier string) {
	if r.contains(start, first, "*", "&") && !r.is(start, "template") {
		r.tokens[start].before += specifier + " "
		return
	}
	// alignas has to come before any specifier.
	at := first
	for i := first; i < len(r.tokens) && (r.skipAttribute(i) != i || r.tokens[i].replaced); i = max(r.skipAttribute(i), i+1) {
		if r.is(i, "alignas", "[") {
			at = r.skipAttribute(i) - 1
		}
	}
	if at == first {
		r.replace(first, specifier)
	} else {
		r.tokens[at].after += " " + specifier + " "
	}
}

// rewriteFunction makes a definition inline, so that only what the wanted kernels reach is compiled.
// One that another source may call stays as it is.
func (r *rewriter) rewriteFunction(f function, first int) {
	f.kernel = r.contains(first, f.params, "__global__")
	if at := r.find(f.params, len(r.tokens), "{", ";", "="); r.is(at, "{") {
		f.body = at
	}
	r.functions = append(r.functions, f)
	forcedInline := r.contains(f.start, f.params, "__forceinline__")
	if f.body == 0 || !r.tokens[first].fileScope || r.is(first-1, "*", "&") {
		return
	}
	specifier := "inline"
	if r.contains(f.start, f.params, "inline", "__inline", "__inline__") || r.Linked && !f.kernel && !forcedInline {
		specifier = ""
	}
	if f.kernel && !r.contains(f.start, f.params, "__noinline__") {
		specifier += " __attribute__((always_inline))"
	}
	r.addSpecifier(f.start, first, specifier)
}

// rewriteShared makes shared memory thread-local: a block stays on one OS thread from start to end.
func (r *rewriter) rewriteShared(start, first, end int) {
	for i := start; i < end; i++ {
		if r.is(i, "static", "extern") || r.is(i-1, "extern") && r.is(i, `"C"`) {
			r.replace(i, "")
		}
	}
	if !r.contains(start, end, "extern") {
		// Code reads such arrays as wider vectors, which is aligned on a GPU more often than not.
		r.addSpecifier(start, first, "static thread_local __attribute__((aligned(64)))")
		return
	}
	r.addSpecifier(start, first, "static thread_local __attribute__((unused))")
	last := r.find(end, len(r.tokens), ";")
	for from := first; from < last; {
		name, after := r.declarator(from)
		from = r.find(after, last, ",") + 1
		r.bindDynamicShared(name, from-1)
	}
}

// bindDynamicShared turns the declarator that ends before the token at end into a reference.
func (r *rewriter) bindDynamicShared(name, end int) {
	if end >= len(r.tokens) {
		return
	}
	// An extern declaration may be repeated, but a reference's may not.
	key, text := declaration{r.at(name), r.enclosingBlock(name)}, r.at(name)
	if r.declared[key] {
		text = "__xr_repeated_" + strconv.Itoa(name)
	}
	r.declared[key] = true
	r.DynamicShared[r.at(name)] = true
	r.replace(name, "(&"+text+")")
	r.tokens[end].before += " = __xr::DynamicShared()"
}

func (r *rewriter) enclosingBlock(i int) int {
	for i--; i >= 0; i-- {
		if r.is(i, "}") {
			i = r.tokens[i].partner
		} else if r.is(i, "{") && !r.is(i-2, "extern") {
			break
		}
	}
	return i
}
