package rewrite

import (
	"fmt"
	"strings"
)

// A stepper serves older code that counts on a warp moving as one, such as `s[t] += s[t + 16];` on volatile
// memory. It puts steps around each statement that uses such memory. Only the lanes at the earliest step go on,
// so lanes that have parted meet again at the first step that they share.
type stepper struct {
	*rewriter
	uses  []bool // the tokens that may reach volatile memory
	place int    // of the latest step; places rise in the order in which a function runs

	references map[string]bool // the names of reference variables, which may stand for shared memory

	seesMasks bool // the source asks which lanes are active, and would miss one that took a step alone
	reading   bool // the statement in hand is part of one that only reads, and needs no steps of its own
}

// enterCall has the lanes in a called function go before those outside it, and leave it together.
const enterCall = " __attribute__((cleanup(__xr_leave), unused)) int __xr_call = (__xr::step(XR_ENTERING), 0);"

func (r *rewriter) keepWarpsInStep(found volatiles) {
	items := r.outline()
	s := stepper{rewriter: r, uses: r.volatileUses(found, items), references: map[string]bool{}}
	for i := range r.tokens {
		if r.is(i-1, "&") && r.is(i+1, "=") {
			s.references[r.at(i)] = true
		}
	}
	s.seesMasks = r.contains(0, len(r.tokens), "XR_CONVERGE", "coalesced_threads")
	s.declarations(items)
}

func (s *stepper) touches(from, to int) bool {
	return anyIn(from, to, func(i int) bool { return s.uses[i] })
}

func (s *stepper) newPlace() int {
	s.place++
	return s.place
}

func (s *stepper) step() string {
	if s.reading {
		return fmt.Sprintf("__xr::step_seldom(%d)", s.newPlace())
	}
	return fmt.Sprintf("__xr::step(%d)", s.newPlace())
}

// onlyReads reports whether [from, to) assigns to nothing but plain variables, and calls nothing that has steps
// or is likely to store.
func (s *stepper) onlyReads(from, to int) bool {
	isPlain := func(i int) bool {
		return s.isIdentifier(i) && !s.uses[i] && !s.references[s.at(i)] &&
			!s.is(i-1, "*", ".", "->") && !s.is(i+1, "[", "(", ".", "->")
	}
	return !anyIn(from, to, func(i int) bool {
		switch {
		case s.is(i, "++", "--"):
			if s.isIdentifier(i+1) || s.is(i+1, "(", "*") {
				return !isPlain(i + 1)
			}
			return !isPlain(i - 1)
		case s.is(i, assignments...):
			return !isPlain(i - 1)
		case s.is(i, "(") && (strings.HasPrefix(s.at(i-1), "atomic") || s.discardsResult(i)):
			return true
		}
		return s.is(i, "goto") || s.tokens[i].replaced || s.uses[i] && s.is(i+1, "(", "<")
	})
}

// discardsResult reports whether a parenthesis holds the arguments of a call that is made only for its effects.
func (s *stepper) discardsResult(open int) bool {
	start := s.statementStart(open)
	return s.is(s.next(open), ";") && s.header(open-1) == 0 &&
		s.find(start, open, assignments...) == open && s.find(start, open, "return") == open
}

// onlyTests reports whether [from, to) uses volatile memory in conditions alone, as a loop with a stop flag does.
func (s *stepper) onlyTests(from, to int) bool {
	for i := from; i < to; i++ {
		if open := s.header(i); open != 0 && s.onlyReads(open, s.next(open)) {
			i = s.tokens[open].partner
		} else if s.uses[i] {
			return false
		}
	}
	return true
}

func (s *stepper) prepend(i int, text string) { s.tokens[i].before = text + s.tokens[i].before }

func (s *stepper) declarations(items []item) {
	for _, f := range s.functionsIn(items) {
		s.function(f.body, f.kernel)
	}
	eachItem(items, func(it item) {
		if it.kind == variableItem {
			s.nested(it.head, it.end)
		}
	})
}

func (s *stepper) function(body int, kernel bool) {
	if !s.touches(body, s.next(body)) {
		return
	}
	defer func(was bool) { s.reading = was }(s.reading)
	s.reading = false
	for i := body; i < s.next(body); i++ {
		s.uses[i] = s.uses[i] || s.is(i, "goto") // it may close a loop
	}
	if !kernel {
		s.tokens[body].after += enterCall
	}
	s.block(body, !kernel)
}

// block has one step between two statements if either uses volatile memory. The step after the last is left to
// what encloses it. together says that the lanes have just taken one.
func (s *stepper) block(open int, together bool) {
	isBarrier := func(i int) bool { return s.is(i, "__syncthreads", "__syncwarp") && s.is(i+3, ";") }
	for i, to := open+1, s.tokens[open].partner; i < to; {
		end := s.statementEnd(i, to)
		s.statement(i, end, together)
		together = isBarrier(i)
		if s.touches(i, end) && end < to && !isBarrier(end) && !s.reading && !s.fallsThrough(end) {
			s.tokens[end-1].after += " " + s.step() + ";"
			together = true
		}
		i = end
	}
}

// fallsThrough reports whether the statement before end finishes with that attribute, which only a label may follow.
func (s *stepper) fallsThrough(end int) bool {
	for s.is(end-1, "}") {
		end--
	}
	return s.is(end-4, "fallthrough") && s.is(end-3, "]", ")")
}

// branch is for a statement that is part of another.
func (s *stepper) branch(i, end int, together bool) {
	if s.statement(i, end, together); s.touches(i, end) && !s.is(i, "{") {
		s.enclose(i, end, "")
	}
}

func (s *stepper) enclose(i, end int, first string) {
	s.prepend(i, "{ "+first)
	s.tokens[end-1].after += " }"
}

func (s *stepper) statement(start, end int, together bool) {
	i := s.skipLabels(start, end)
	if !s.touches(i, end) {
		return
	}
	together = together && i == start
	open, own := s.header(i), end
	if open != 0 {
		own = s.next(open)
	}
	startsReading := !s.reading && !s.seesMasks && !s.is(i, "{") && (s.onlyReads(i, end) || s.onlyTests(i, end))
	if !together && !s.reading && (startsReading || !s.is(i, "{", "do") && s.touches(i, own)) {
		defer s.prepend(i, s.step()+"; ")
	}
	if startsReading {
		s.reading = true
		defer func() { s.reading = false }()
	}
	switch {
	case s.is(i, "{"):
		s.block(i, together)
	case s.is(i, "do"):
		s.doLoop(i, end)
	case open == 0:
		s.expression(i, end, true)
	case s.is(i, "for", "while"):
		s.loop(i, own, end)
	default:
		s.clauses(open+1, own-1)
		first := s.statementEnd(own, end)
		s.branch(own, first, false)
		s.branch(min(first+1, end), end, false)
	}
}

// loop gives each turn a step whose place is after the body's, so that no lane laps another.
func (s *stepper) loop(i, body, end int) {
	l, hasCondition := s.loopAt(i)
	if !hasCondition || !s.touches(l.condition, l.close) {
		s.clauses(i+2, body-1)
		s.branch(body, end, true)
		s.enclose(body, end, s.step()+"; ")
		return
	}
	// The header must see what the whole turn has written.
	s.clauses(i+2, l.end)
	s.branch(body, end, false)
	switch {
	case s.is(i, "while"): // its condition may be a declaration, which nothing can precede
		s.replace(i, "for")
		s.tokens[i+1].after += ";"
		s.tokens[l.close].before += "; " + s.step()
	case l.end+1 == l.close:
		s.tokens[l.close].before += s.step()
	default:
		s.tokens[l.end].after += s.step() + ", "
		if s.expression(l.end+1, l.close, true); s.touches(l.end, l.close) {
			s.tokens[l.close].before += ", " + s.step()
		}
	}
}

func (s *stepper) doLoop(i, end int) {
	while := s.statementEnd(i+1, end)
	s.branch(i+1, while, false)
	if open := s.header(while); while < end && open != 0 && !(s.is(open+1, "0", "false") && s.is(open+2, ")")) {
		s.tokens[open].after += s.step() + ", "
		s.expression(open+1, s.tokens[open].partner, true)
	}
}

func (s *stepper) clauses(from, to int) {
	for from < to {
		end := s.find(from, to, ";")
		s.expression(from, end, true)
		from = end + 1
	}
}

// expression has all lanes read before any writes. It may be a declaration too. A sequence is one whose commas
// are operators.
func (s *stepper) expression(from, to int, sequence bool) {
	certain := s.startsExpression(from)
	sequence = sequence && certain && s.find(from, to, "...") == to
	for from < to {
		end := s.nextComma(from, to)
		s.nested(from, end)
		for target, assigns := from, certain; target < end; assigns = true {
			operator := s.find(target, end, assignments...)
			reads := s.touches(operator, s.unpairedColon(operator, end)) && !s.is(operator+1, "{", "__null")
			// In `T &a = x < y ? p : q, &b = z > y ? p : q`, nextComma sees a template's arguments.
			assigns = assigns && (certain || s.find(target, operator, ",") == operator)
			if assigns && reads && s.touches(target, operator) && !s.is(operator-1, "operator") {
				s.tokens[operator].after += fmt.Sprintf(" __xr::StepAfter{%d} = ", s.newPlace())
			}
			target = operator + 1
		}
		if sequence && !s.reading && end < to && s.touches(from, end) {
			s.tokens[end].after += s.step() + ", "
		}
		from = end + 1
	}
}

// nested goes into the brackets of an expression or a declaration.
func (s *stepper) nested(from, to int) {
	for i := from; i < to; i = s.next(i) {
		switch body := s.lambdaBody(i, from, to); {
		case s.tokens[i].replaced:
		case body != 0:
			s.function(body, false)
			i = body
		case !s.touches(i+1, s.next(i)):
		case s.is(i, "(") && s.is(i+1, "{") && s.is(i-1, "=", "(", ",", ";", "{", "}", "return") && s.is(s.next(i+1)-2, ";"):
			s.block(i+1, false)
		case s.is(i, "("):
			s.expression(i+1, s.tokens[i].partner, i == from || s.is(i-1, "?", ":", "&&", "||") || s.is(i-1, assignments...))
		case s.is(i, "{") && s.is(from, "struct", "class", "union") && s.find(from, i, "=") == i:
			s.declarations(s.itemsIn(i+1, s.tokens[i].partner, nil))
		default:
			s.nested(i+1, s.tokens[i].partner)
		}
	}
}
