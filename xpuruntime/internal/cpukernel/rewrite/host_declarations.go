package rewrite

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// A trait, sizeof or overload resolution sees the host's declarations too, so those that device code
// can see stay, without their bodies. One that cannot compile here goes, and then device code must not ask about it.

// A hostItem is a function or a variable of the host's. Its tokens count as removed until it is declared.
type hostItem struct {
	item
	class item // the one that it is a member or a friend of, if any
}

// The library asks for these on behalf of code that does not name them.
var libraryCalls = []string{"begin", "end", "rbegin", "rend", "size", "data", "empty", "swap", "get"}

func (h hostItem) name() string { return last(h.names) }

func (s *reach) isDestructor(h hostItem) bool { return s.is(h.params-2, "~") }

func (s *reach) isConstructor(h hostItem) bool {
	return slices.Contains(h.class.names, h.name()) && !s.isDestructor(h)
}

// decidesTriviality reports whether h destroys, copies or moves its class.
func (s *reach) decidesTriviality(h hostItem) bool {
	assigns := s.is(h.params-2, "operator") && s.is(h.params-1, "=")
	return s.isDestructor(h) ||
		(assigns || s.isConstructor(h)) && s.countParams(h.params) == 1 && s.contains(h.params, min(h.params+3, h.end), h.class.names...)
}

// copiedParameter returns the first parameter of a copy or move constructor, whose others have defaults. It is "" for any other function.
func (s *reach) copiedParameter(h hostItem) string {
	if !s.isConstructor(h) || h.template {
		return ""
	}
	from := h.params + 1
	to := s.find(from, s.tokens[h.params].partner, ",")
	if least, _ := s.countArguments(h.params); least != 1 || !s.contains(from, to, h.class.names...) ||
		!s.contains(from, to, "&", "&&") || s.contains(from, to, "::", "<", "*", "(") {
		return ""
	}
	return s.join(from, to)
}

func (s *reach) saysVirtual(it item) bool {
	signatureEnd := s.signatureEnd(it)
	return it.kind == functionItem && (s.contains(it.head, it.params, "virtual") || s.find(it.params, signatureEnd, "override", "final") < signatureEnd)
}

// isVirtual knows that an override need not say so.
func (s *reach) isVirtual(h hostItem) bool {
	return h.class.body != 0 && !h.template && !s.isConstructor(h) && !s.contains(h.head, h.params, "static", "friend") && s.virtual[s.slot(h.item)]
}

// slot is the same for a function and its overrides.
func (s *reach) slot(it item) string {
	if s.is(it.params-2, "~") {
		return "~"
	}
	return fmt.Sprint(it.names, s.at(it.params-1), s.countParams(it.params))
}

// signatureEnd returns where a function's initializers or body begin, or else the item's end.
func (r *rewriter) signatureEnd(it item) int {
	if it.kind != functionItem || it.body == 0 {
		return it.end
	}
	if at := r.find(it.params, it.body, ":", "try"); r.is(at, "try") || r.beginsInitializers(it, at) {
		return at
	}
	return it.body
}

// typeNeedsBody reports whether a function's return type is deduced.
func (r *rewriter) typeNeedsBody(it item) bool {
	end := r.signatureEnd(it)
	if arrow := r.find(it.params, end, "->"); arrow < end {
		return r.contains(arrow, end, "auto")
	}
	return r.contains(it.head, it.params, "auto")
}

// isSeen reports whether the code that stays may depend on h.
func (s *reach) isSeen(h hostItem) bool {
	switch name := h.name(); {
	case h.kind == variableItem:
		return slices.ContainsFunc(h.names, func(name string) bool { return s.asked.operands[name] })
	case h.class.body != 0:
		return s.isConstructor(h) || s.isDestructor(h) || s.isVirtual(h) || name == "operator" ||
			s.mentioned[name] || s.members[name] || slices.Contains(libraryCalls, name)
	case len(h.qualifiers) > 0: // it has been declared before
		return s.typeNeedsBody(h.item) && s.mentioned[last(h.qualifiers)] && (s.mentioned[name] || s.members[name] || name == "operator")
	case name == "operator", slices.Contains(libraryCalls, name) && !s.mentioned[name]:
		return s.mayGetArguments(h.item)
	case s.kernels[name]: // a launcher of the same name would make the kernel's ambiguous
		return s.asked.functions[name]
	default:
		return s.mentioned[name] && name != "main"
	}
}

// declare brings h back with all that it names, and reports whether that may compile.
func (s *reach) declare(h hostItem) bool {
	end, whole := s.signatureEnd(h.item), h.kind == variableItem || s.typeNeedsBody(h.item)
	if whole {
		end = h.end
	}
	before := s.found
	s.found = before.clone()
	s.restore(h.start, end)
	s.mention(h.start, end)
	// Its initializer, its body or a default argument may read any variable.
	for i := s.find(h.head, end, "=", "{", "("); i < end; i++ {
		s.asked.operands[s.at(i)] = s.asked.operands[s.at(i)] || whole || s.contains(h.params, i, "=")
	}
	places, absent := map[string]bool{}, false
	for _, it := range append(s.follow(), h.item) {
		for i := it.start; i < it.end; i++ {
			if !s.tokens[i].removed {
				places[s.place(i)] = true
				absent = absent || s.isForeign(i, s.own) || s.Refused[s.place(i)]
			}
		}
	}
	if absent && (whole || !s.decidesTriviality(h)) {
		s.found = before
		s.remove(h.start, end)
		return false
	}
	maps.Copy(s.HostPlaces, places)
	s.leaveUndefined(h, end)
	return true
}

// leaveUndefined finishes a declaration whose tokens stay up to end.
func (s *reach) leaveUndefined(h hostItem, end int) {
	switch {
	case h.kind == variableItem:
		s.tokens[h.head].before += "__attribute__((used)) " // so that the object shows a kernel's use of it
		for _, name := range h.names {
			s.HostVariables[strings.Join(slices.Concat(h.namespaces, h.qualifiers, []string{name}), "::")] = true
		}
	case h.body != 0 && end == h.end, h.body == 0 && s.is(h.end-3, "="): // it is whole, pure or deleted
	case s.isVirtual(h) && h.body == 0: // the class's table needs a definition
		s.tokens[h.end-1].before = " { __builtin_trap(); }"
	case s.isVirtual(h):
		s.endWithSemicolon(h.end - 1)
		s.tokens[h.end-1].before = "{ __builtin_trap(); }"
	case h.body != 0:
		s.endWithSemicolon(h.end - 1)
	}
}

// standIn leaves a class what it owes to a member that cannot be declared.
func (s *reach) standIn(h hostItem) {
	add := func(member string) {
		if brace := &s.tokens[s.tokens[h.class.body].partner]; !strings.Contains(brace.before, member) {
			brace.before += " public: " + member
		}
	}
	if s.isVirtual(h) {
		add(fmt.Sprintf("virtual void __xr_absent_%d() {}", h.start))
	} else if first := s.copiedParameter(h); first != "" {
		add(fmt.Sprintf("%s(%s);", h.name(), first))
	} else if s.isConstructor(h) {
		// Any other constructor is a better match, and the choice of one of these is an error even in a trait.
		least, most := s.countArguments(h.params)
		params := slices.Repeat([]string{"__xr::AnyArgument"}, most)
		for count := least; count <= most; count++ {
			add(fmt.Sprintf("template <int __xr_n = 0> explicit %s(%s) noexcept(__xr::AbsentConstructor<__xr_n>::value);",
				h.name(), strings.Join(params[:count], ", ")))
		}
	}
}

// countArguments says how many a function may take.
func (r *rewriter) countArguments(open int) (least, most int) {
	const longestPack = 8
	end := r.tokens[open].partner
	for i := open + 1; i < end; {
		next := r.find(i, end, ",", "<")
		for r.is(next, "<") {
			next = r.find(r.skipAngles(next, end), end, ",", "<")
		}
		if most++; r.find(i, next, "...") < next {
			most += longestPack
		} else if r.find(i, next, "=") == next {
			least++
		}
		i = next + 1
	}
	return least, most
}

// needsTensor reports whether h needs one of PyTorch's. Device code cannot offer that, so no overload resolution would choose h.
func (s *reach) needsTensor(h hostItem) bool {
	end := s.tokens[h.params].partner
	return anyIn(h.params, end, func(i int) bool {
		return s.is(i-1, "(", ",", "const") && s.isForeign(i, s.own) && s.is(i+2, "Tensor") && (s.is(i+3, "&", ")") || s.isIdentifier(i+3)) &&
			!s.contains(h.params, s.find(i, end, ","), "=")
	})
}

// refuseQuestions notes an error if the code that stays may ask about a declaration that has gone.
func (s *reach) refuseQuestions(h hostItem) {
	isMember := h.class.body != 0
	isAsked := func(word string) bool { return s.asked.functions[word] || isMember && s.asked.members[word] }
	name, asked := h.name(), isAsked(h.name())
	switch {
	case h.kind == variableItem: // the compiler will miss it, unless another has its name
		asked = !s.hostOnly[name] && !h.constant
	case s.needsTensor(h) && !s.isVirtual(h): // a member may still hide another, or have its address taken
		asked = isMember && asked && !s.isConstructor(h)
	case name == "operator":
		symbol := s.find(h.head, h.params, "operator") + 1
		name, asked = s.join(symbol-1, h.params), isAsked(s.at(symbol)) || s.asked.traits
		// A conversion to one of CUDA's enums may serve any call.
		asked = asked || s.isIdentifier(symbol) && !s.isForeign(symbol, s.own) && s.asked.functions["("]
	case s.isConstructor(h):
		// Its stand-in answers for all but an implicit conversion.
		least, _ := s.countArguments(h.params)
		asked = s.asked.traits && least <= 1 && !s.contains(h.head, h.params, "explicit")
	case s.isVirtual(h), slices.Contains(libraryCalls, name):
		isPure := h.body == 0 && s.is(h.end-2, "0") // and its stand-in is not
		asked = asked || s.asked.traits && s.asked.byName || isPure && s.asked.constructs
	}
	if asked && s.Unanswerable == "" {
		s.Unanswerable = fmt.Sprintf("%s: device code may ask about the host's %s, as a trait or decltype does, "+
			"and the CPU device cannot compile its declaration; keep the types of PyTorch and CUDA's host libraries out of it, "+
			"or use a CUDA device", s.place(h.head), name)
	}
}
