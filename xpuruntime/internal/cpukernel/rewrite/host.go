package rewrite

import (
	"maps"
	"regexp"
	"slices"
)

// Host code is taken out before the compiler sees it, so it may use any library: only its headers
// have to be found. What stays is the device code, and the types, constants and declarations that it can see.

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
	found
	own       map[string]bool
	types     map[string]bool // the source's own
	converted map[string]bool // those that the device can make of another type, with no mention
	hostOnly  map[string]bool // names that only the host's functions and variables have
	kernels   map[string]bool
	virtual   map[string]bool // by slot
}

// found is the part of a search that can be undone.
type found struct {
	left      []item     // what nothing has needed so far
	unseen    []hostItem // and the same of the host's
	mentioned map[string]bool
	members   map[string]bool // mentioned after . or ->
	asked     questions
}

func (f found) clone() found {
	asked := f.asked
	asked.operands, asked.functions, asked.members = maps.Clone(asked.operands), maps.Clone(asked.functions), maps.Clone(asked.members)
	return found{slices.Clone(f.left), slices.Clone(f.unseen), maps.Clone(f.mentioned), maps.Clone(f.members), asked}
}

func (r *rewriter) dropHostCode(items []item, own map[string]bool) {
	s := r.newReach(items, own)
	for _, it := range items {
		isValue := it.kind == variableItem || it.kind == functionItem && it.body == 0
		if it.isHost() || isValue && !it.device && !r.contains(it.head, it.end, "constexpr", "concept") && s.needsHost(it) {
			r.remove(it.start, it.end)
			if !it.template || it.head > it.start { // or else it is an explicit instantiation
				s.unseen = append(s.unseen, hostItem{item: it})
			}
		} else {
			s.left = append(s.left, it)
		}
	}
	for _, it := range s.follow() {
		s.noteCalls(it)
	}
	var absent []hostItem
	for at := slices.IndexFunc(s.unseen, s.isSeen); at >= 0; at = slices.IndexFunc(s.unseen, s.isSeen) {
		h := s.unseen[at]
		if s.unseen = slices.Delete(s.unseen, at, at+1); !s.declare(h) {
			absent = append(absent, h)
		}
	}
	for _, h := range absent {
		s.standIn(h)
		s.refuseQuestions(h)
	}
	for _, it := range s.left {
		r.remove(it.start, it.end)
	}
}

func (r *rewriter) newReach(items []item, own map[string]bool) *reach {
	set := func() map[string]bool { return map[string]bool{} }
	s := &reach{
		rewriter: r, own: own, types: set(), converted: set(), hostOnly: maps.Clone(r.HostNames), kernels: set(), virtual: set(),
		found: found{mentioned: set(), members: set(), asked: newQuestions()},
	}
	for _, wanted := range r.Wanted {
		for _, t := range scan(wanted, r.BuiltinDir).tokens {
			s.mentioned[t.text], s.asked.operands[t.text] = true, true
		}
	}
	for _, it := range items {
		for _, name := range it.names {
			s.types[name] = s.types[name] || it.kind == typeItem && it.body != 0
			s.converted[name] = s.converted[name] || slices.ContainsFunc(it.members, func(m item) bool {
				return m.kind == functionItem && slices.Contains(m.names, name) && r.countParams(m.params) > 0
			})
			s.kernels[name] = s.kernels[name] || it.kernel
			s.hostOnly[name] = s.hostOnly[name] && it.isHost()
		}
	}
	eachItem(items, func(it item) {
		if s.saysVirtual(it) {
			s.virtual[s.slot(it)] = true
		}
	})
	return s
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

// follow keeps, and returns, all that the code kept so far needs.
func (s *reach) follow() (kept []item) {
	for before := -1; before != len(kept); {
		before = len(kept)
		s.left = slices.DeleteFunc(s.left, func(it item) bool {
			needed := s.needs(it)
			if needed {
				s.setHostMembersAside(it)
				s.mention(it.start, it.end)
				kept = append(kept, it)
			}
			return needed
		})
	}
	return kept
}

func (s *reach) setHostMembersAside(class item) {
	for _, it := range class.members {
		s.setHostMembersAside(it)
		// A __shared__ or __device__ variable may have the host's constructor and destructor if they do nothing.
		doesNothing := s.is(it.params+1, ")") && it.body == it.params+2 && s.is(it.body+1, "}")
		if it.kind == functionItem && it.isHost() && !doesNothing && !s.is(it.end-2, "default", "delete") {
			s.remove(it.start, it.end)
			s.unseen = append(s.unseen, hostItem{it, class})
		}
	}
}

func (s *reach) mention(from, to int) {
	for i := from; i < to; i++ {
		switch {
		case !s.isIdentifier(i) || s.tokens[i].removed:
		case s.is(i-1, ".", "->") || s.is(i-1, "template") && s.is(i-2, ".", "->"):
			s.members[s.at(i)] = true
			// It may be a trailing return type.
			s.mentioned[s.at(i)] = s.mentioned[s.at(i)] || s.is(i-1, "->") && s.is(i-2, ")", "const", "noexcept") && s.own[s.at(i)]
		default:
			s.mentioned[s.at(i)] = true
		}
	}
	s.noteQuestions(&s.asked, from, to)
}

// noteCalls finds the lines for an error that the linker, which knows none, may report.
func (s *reach) noteCalls(it item) {
	for i := it.start; i < it.end; i++ {
		if name := s.at(i); s.HostNames[name] && !s.tokens[i].removed && s.HostUses[name] == "" {
			s.HostUses[name] = s.place(i)
		}
	}
}

func (s *reach) needs(it item) bool {
	isMentioned := func(name string) bool { return s.mentioned[name] }
	named := slices.ContainsFunc(it.names, isMentioned)
	switch {
	case it.template && it.head == it.start && !s.Linked: // an explicit instantiation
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
		return named && !anyIn(it.start, it.end, func(i int) bool { return s.isForeign(i, s.own) })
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
func (s *reach) hasTypes(from, to int) bool {
	return !anyIn(from, to, func(i int) bool { return s.types[s.at(i)] && !s.mentioned[s.at(i)] })
}

// mayGetArguments reports whether device code can have what an operator takes. Without the operator the
// compiler may quietly choose another. A parameter, or a template's, may share its name with a type.
func (s *reach) mayGetArguments(it item) bool {
	return !anyIn(it.params, s.next(it.params), func(i int) bool {
		isParameter := s.is(i+1, ",", ")") && !s.is(i-1, "(", ",", "<", "::", "const", "struct") || s.contains(it.start, it.head, s.at(i))
		return !s.hasTypes(i, i+1) && !s.converted[s.at(i)] && !isParameter
	})
}

// needsHost reports whether a constant or an assertion takes its value from the host's code, and not just from its types.
func (s *reach) needsHost(it item) bool {
	operandEnd := 0
	return anyIn(it.start, it.end, func(i int) bool {
		if s.isAskingWord(i) {
			operandEnd = max(operandEnd, s.operandEnd(i))
		}
		return s.isForeign(i, s.own) || i >= operandEnd && s.hostOnly[s.at(i)] && !s.is(i-1, ".", "->", "::")
	})
}
