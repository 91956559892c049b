package rewrite

import (
	"maps"
	"regexp"
	"slices"
)

// Host code is taken out before the compiler sees it, so it may use any library: only its headers
// have to be found. What stays is the device code, and the types and constants that it names.

var runtimeFunction = regexp.MustCompile(`^cuda[A-Z]`)

// usesHost reports whether an item is plainly the host's, and no helper that lacks its qualifier.
func (r *rewriter) usesHost(it item) bool {
	if it.kind != functionItem || !it.isHost() {
		return slices.ContainsFunc(it.members, r.usesHost)
	}
	return slices.Equal(it.names, []string{"main"}) || anyIn(it.start, it.end, func(i int) bool {
		return r.is(i, "<<<", "throw", "cout") || r.isForeign(i, nil) || r.isIdentifier(i) && r.is(i+1, "(") && runtimeFunction.MatchString(r.at(i))
	})
}

// reach is the state of a search for what device code needs. It goes by names, so it may keep too much.
type reach struct {
	*rewriter
	own       map[string]bool
	types     map[string]bool // the source's own
	converted map[string]bool // those that the device can make of another type, with no mention
	hostOnly  map[string]bool // names that only the host's functions and variables have
	mentioned map[string]bool
}

func (r *rewriter) dropHostCode(items []item, own map[string]bool) {
	s := reach{r, own, map[string]bool{}, map[string]bool{}, maps.Clone(r.HostNames), map[string]bool{}}
	for _, wanted := range r.Wanted {
		for _, t := range scan(wanted, r.BuiltinDir).tokens {
			s.mentioned[t.text] = true
		}
	}
	for _, it := range items {
		for _, name := range it.names {
			s.types[name] = s.types[name] || it.kind == typeItem && it.body != 0
			s.converted[name] = s.converted[name] || slices.ContainsFunc(it.members, func(m item) bool {
				return m.kind == functionItem && !m.isHost() && slices.Contains(m.names, name) && r.countParams(m.params) > 0
			})
			s.hostOnly[name] = s.hostOnly[name] && it.isHost()
		}
		r.dropHostMembers(it.members)
	}
	for before := -1; before != len(items); {
		before = len(items)
		items = slices.DeleteFunc(items, func(it item) bool { return s.needs(it) && s.keep(it) })
	}
	for _, it := range items {
		r.remove(it.start, it.end)
	}
}

// dropUnusedTemplates takes out the kernel templates that nothing names. NVIDIA's compilers do not parse
// their bodies, so a source that builds for a GPU may have errors there.
func (r *rewriter) dropUnusedTemplates(items []item) {
	for _, it := range items {
		if it.kind != functionItem || !it.kernel || !it.template || len(it.names) != 1 {
			continue
		}
		named := func(i int) bool { return r.is(i, it.names[0]) }
		wanted := slices.ContainsFunc(r.Wanted, func(name string) bool {
			return slices.ContainsFunc(scan(name, r.BuiltinDir).tokens, func(t token) bool { return t.text == it.names[0] })
		})
		// A linked source may hold the instance that another one declares.
		if !wanted && !r.Linked && !anyIn(0, it.start, named) && !anyIn(it.end, len(r.tokens), named) {
			r.remove(it.start, it.end)
		}
	}
}

// dropHostMembers leaves a class its layout. Without the host's copy constructor and destructor, an
// argument is copied byte by byte, as it is to a GPU.
func (r *rewriter) dropHostMembers(members []item) {
	eachItem(members, func(it item) {
		switch {
		case it.kind != functionItem || !it.isHost() || r.is(it.end-2, "default", "delete"):
		case r.is(it.params+1, ")") && it.body == it.params+2 && r.is(it.body+1, "}"): // it does nothing
		case r.contains(it.start, max(it.body, it.params), "virtual") || r.find(it.params, it.end, "override", "final") < it.end:
			if it.body != 0 {
				r.remove(it.body+1, r.tokens[it.body].partner)
				r.tokens[it.body].after = " __builtin_trap();"
			} else if !r.is(it.end-3, "=") {
				r.tokens[it.end-1].before = " { __builtin_trap(); }"
			}
		default:
			r.remove(it.start, it.end)
		}
	})
}

func (s reach) keep(it item) bool {
	for i := it.start; i < it.end; i++ {
		if s.isIdentifier(i) && !s.tokens[i].removed && !s.is(i-1, ".", "->") {
			s.mentioned[s.at(i)] = true
		}
	}
	return true
}

func (s reach) needs(it item) bool {
	isMentioned := func(name string) bool { return s.mentioned[name] }
	named := slices.ContainsFunc(it.names, isMentioned)
	switch {
	case it.isHost(), it.template && it.head == it.start && !s.Linked: // the second is an explicit instantiation
		return false
	case it.kernel && !it.template, it.device && it.kind != functionItem:
		return true
	case anyIn(it.start, max(it.params, it.start+4), func(i int) bool { return s.isForeign(i, s.own) }):
		return it.kernel && named
	case it.kind == directiveItem:
		return true
	case it.kind == assertionItem:
		return !s.needsHost(it)
	case it.kind == variableItem, it.kind == functionItem && it.body == 0 && !it.device:
		return named && !s.needsHost(it)
	case it.kind == functionItem && len(it.qualifiers) > 0 && s.types[it.qualifiers[len(it.qualifiers)-1]]:
		return s.mentioned[it.qualifiers[len(it.qualifiers)-1]]
	case it.kind == functionItem && slices.Contains(it.names, "operator"):
		return s.Linked && !it.template || s.mayGetArguments(it)
	case it.kind == functionItem && !it.kernel:
		// Some, such as begin, are called with no name, so each one stays whose types do.
		return named || s.Linked && !it.template || s.hasTypes(it.start, s.next(it.params))
	case it.kind == typeItem && it.template && slices.Contains(slices.Concat(it.namespaces, it.qualifiers), "std"):
		// The library and the language look for a specialization, such as that of tuple_size, by themselves.
		return named || s.hasTypes(s.find(it.head, it.body, "<"), it.body) && !s.needsHost(it)
	}
	return named
}

// hasTypes reports whether each of the source's types in [from, to) stays.
func (s reach) hasTypes(from, to int) bool {
	return !anyIn(from, to, func(i int) bool { return s.types[s.at(i)] && !s.mentioned[s.at(i)] })
}

// mayGetArguments reports whether device code can have what an operator takes. Without the operator the
// compiler may quietly choose another. A parameter, or a template's, may share its name with a type.
func (s reach) mayGetArguments(it item) bool {
	return !anyIn(it.params, s.next(it.params), func(i int) bool {
		isParameter := s.is(i+1, ",", ")") && !s.is(i-1, "(", ",", "<", "::", "const", "struct") || s.contains(it.start, it.head, s.at(i))
		return !s.hasTypes(i, i+1) && !s.converted[s.at(i)] && !isParameter
	})
}

// needsHost reports whether a constant or an assertion takes its value from the host's code.
func (s reach) needsHost(it item) bool {
	return anyIn(it.start, it.end, func(i int) bool {
		return s.isForeign(i, s.own) || s.hostOnly[s.at(i)] && !s.is(i-1, ".", "->", "::")
	})
}
