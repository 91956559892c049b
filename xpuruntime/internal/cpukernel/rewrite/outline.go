package rewrite

import (
	"fmt"
	"slices"
)

type itemKind int

const (
	functionItem  itemKind = iota
	variableItem           // or whatever else is not understood
	typeItem               // a class, an enum, an alias or a using-declaration
	directiveItem          // using namespace
	assertionItem
)

// An item is a declaration in a namespace or a class. Its numbers are token indices.
type item struct {
	kind       itemKind
	start, end int
	head       int // where the template's parameters end, or start
	params     int // a function's opening parenthesis
	body       int // the opening brace of a function or a class, or 0

	names      []string // what it declares; "operator" stands for any
	namespaces []string // those around it that code has to name
	qualifiers []string // those written before its name

	template, kernel bool
	device           bool // it has a qualifier for the device
	constant         bool // it is constexpr, or a const variable
	members          []item
}

var deviceQualifiers = []string{"__global__", "__device__", "__shared__", "__constant__", "__managed__"}

func (it item) isHost() bool {
	return (it.kind == functionItem || it.kind == variableItem) && !it.device && !it.constant
}

// outline lists the declarations of a unit whose brackets are balanced.
func (r *rewriter) outline() []item {
	items := r.itemsIn(0, len(r.tokens), nil)
	r.inheritQualifiers(items)
	return items
}

// inheritQualifiers gives the device each function that has no qualifier and repeats a declaration of the
// device's, and each such specialization or member's definition whose earlier declarations are all the device's.
func (r *rewriter) inheritQualifiers(items []item) {
	type key struct{ class, name string }
	device := map[key]bool{}
	declare := func(class []string, it item) {
		if it.kind == functionItem && len(it.names) > 0 {
			k := key{last(class), it.names[0]}
			soFar, seen := device[k]
			device[k] = it.device && (soFar || !seen)
		}
	}
	prototypes := map[string]bool{}
	for i, it := range items {
		if it.kind == functionItem && !it.kernel {
			prototype := fmt.Sprint(slices.Concat(it.namespaces, it.qualifiers, it.names), r.parameterTypes(it.params))
			it.device = it.device || prototypes[prototype] && !r.contains(it.head, it.params, "__host__")
			items[i].device, prototypes[prototype] = it.device, it.device
		}
		specializes := it.template && r.is(it.start+2, ">")
		switch {
		case it.kind == functionItem && (specializes || len(it.qualifiers) > 0):
			inherits := device[key{last(it.qualifiers), last(it.names)}] && !r.contains(it.head, it.params, "__host__")
			items[i].device = it.device || inherits
		case it.kind == functionItem && it.template:
			declare(nil, it)
		}
		for _, member := range it.members {
			declare(it.names[:min(len(it.names), 1)], member)
		}
	}
}

func last(names []string) string {
	if len(names) == 0 {
		return ""
	}
	return names[len(names)-1]
}

func (r *rewriter) itemsIn(from, to int, namespaces []string) (items []item) {
	for i := from; i < to; {
		open := i
		if r.is(i, "namespace", "extern") || r.is(i+1, "namespace") {
			open = r.find(i, to, "{", ";")
		}
		switch {
		case r.is(i, ";"):
			i++
		case r.is(i, "public", "protected", "private") && r.is(i+1, ":"):
			i += 2
		case open > i && open < to && r.opensNamespace(open):
			inner := slices.Clip(namespaces)
			for at := i + 1; r.is(i, "namespace") && at < open; at = max(r.skipAttribute(at), at+1) {
				if r.isIdentifier(at) && r.skipAttribute(at) == at {
					inner = append(inner, r.at(at))
				}
			}
			items = append(items, r.itemsIn(open+1, r.tokens[open].partner, inner)...)
			i = r.next(open)
		default:
			it := r.itemAt(i, to)
			it.namespaces = namespaces
			items, i = append(items, it), it.end
		}
	}
	return items
}

// skipAngles returns the index after the template arguments or parameters that open at i. A "<" among
// them may be a comparison, and then they end at the first ">" that leaves the fewest open.
func (r *rewriter) skipAngles(i, to int) int {
	end, fewest := i+1, len(r.tokens)
	for depth := 0; i < to && !r.is(i, ";") && !r.is(i, deviceQualifiers...); i = r.next(i) {
		switch {
		case r.is(i, "{") && r.is(i-1, ")"):
			return end
		case r.is(i, "<"):
			depth++
		case r.is(i, ">", ">>"):
			if depth -= len(r.at(i)); depth <= 0 {
				return i + 1
			} else if depth < fewest {
				end, fewest = i+1, depth
			}
		}
	}
	return end
}

func (r *rewriter) itemAt(start, to int) item {
	it := item{kind: variableItem, start: start, head: start}
	for r.is(it.head, "template") && r.is(it.head+1, "<") && it.head+1 < to {
		it.template, it.head = true, r.skipAngles(it.head+1, to)
	}
	it.template = it.template || r.is(start, "template") || r.is(start+1, "template")
	stop := r.readHead(&it, to)
	it.kernel = r.contains(it.head, stop, "__global__")
	it.device = r.contains(it.head, stop, deviceQualifiers...)
	it.constant = r.contains(it.head, stop, "constexpr", "consteval", "concept")
	it.end = min(r.find(stop, to, ";")+1, to)
	switch {
	case r.is(it.head, "static_assert"):
		it.kind, it.names = assertionItem, nil
	case r.is(it.head, "using") && r.is(it.head+1, "namespace"):
		it.kind, it.names = directiveItem, nil
	case r.contains(it.head, stop, "typedef", "using", "namespace"):
		it.kind = typeItem
		r.readDeclarators(&it, stop)
	case r.is(stop, "(") && r.is(r.next(stop), "->") && r.at(r.next(stop)+1) == r.at(stop-1):
		it.kind = typeItem // a deduction guide, which goes with its class
	case stop < to && r.isParameterList(stop):
		it.kind, it.params = functionItem, stop
		r.readFunction(&it, to)
		// It may be `const dim3 size(N, N);`.
		it.constant = it.constant || it.body == 0 && (r.is(it.head, "const") || r.is(it.head+1, "const")) &&
			!r.contains(it.head, stop, "*", "&", "<", "virtual")
	default:
		it.constant = it.constant || r.contains(it.head, stop, "const")
		if r.contains(it.head, stop, "struct", "class", "union", "enum") && (r.is(stop, "{", ":") || r.is(stop-2, "struct", "class", "union")) {
			it.kind = typeItem
		}
		r.readDeclarators(&it, stop)
	}
	return it
}

// readHead notes the first name that an item declares, and returns the token after it.
func (r *rewriter) readHead(it *item, to int) int {
	for i := it.head; i < to; {
		switch {
		case r.skipAttribute(i) != i:
			i = r.skipAttribute(i)
		case r.is(i, "decltype", "__cluster_dims__", "explicit") && r.is(i+1, "("):
			i = r.next(i + 1)
		case r.is(i, "requires"):
			i = r.operandEnd(i)
		case r.is(i, ";", "(", "[", "{", "=", ",", ":"):
			return i
		case r.is(i, "<"):
			i = r.skipAngles(i, to)
		case r.isIdentifier(i) && !r.is(i, "final"):
			if r.is(i-1, "::") || r.is(i-1, "~") && r.is(i-2, "::") {
				it.qualifiers = append(it.qualifiers, it.names...)
			} else {
				it.qualifiers = nil
			}
			it.names = []string{r.at(i)}
			if i++; r.is(i-1, "operator") {
				return r.find(min(r.next(i), to), to, "(", ";")
			}
		default:
			i++
		}
	}
	return to
}

// isParameterList tells a function from a pointer to one, and from a variable such as `dim3 size(8, 8)`.
func (r *rewriter) isParameterList(open int) bool {
	first := open + 1
	return r.is(open, "(") && (r.is(first, ")", "::", "...", "[") || r.isIdentifier(first))
}

func (r *rewriter) countParams(open int) (count int) {
	end := r.tokens[open].partner
	for i := open + 1; i < end && r.join(i, end) != "void"; i = r.find(i, end, ",") + 1 {
		count++
	}
	return count
}

// beginsInitializers tells a constructor's colon from that of a condition in a trailing return type.
func (r *rewriter) beginsInitializers(it item, i int) bool {
	return r.is(i, ":") && r.find(it.params, i, "->") == i
}

func (r *rewriter) readFunction(it *item, to int) {
	initializers := false
	for i := it.params; i < to && !r.is(i, ";"); i = r.next(i) {
		if r.is(i, "requires") && r.is(i-1, "requires", "&&", "||") { // its braces are not the body
			i = r.operandEnd(i) - 1
			continue
		}
		initializers = initializers || r.beginsInitializers(*it, i)
		if r.is(i, "{") && !(initializers && !r.is(i-1, ")", "}", "...")) {
			it.body, it.end = i, r.next(i)
			for r.is(it.end, "catch") && r.is(it.end+1, "(") && r.is(r.next(it.end+1), "{") {
				it.end = r.next(r.next(it.end + 1))
			}
			return
		}
	}
}

// readDeclarators notes the members of a class or an enum, and the names after the first.
func (r *rewriter) readDeclarators(it *item, from int) {
	initializer := false
	for i := from; i < it.end; i = r.next(i) {
		switch {
		case r.is(i, "=", ","):
			initializer = r.is(i, "=")
		case initializer:
		case r.is(i, "<"):
			i = r.skipAngles(i, it.end) - 1
		case r.is(i, "{") && it.kind == typeItem && r.contains(it.head, i, "enum"):
			for at := i + 1; at < r.tokens[i].partner; at = r.find(at, r.tokens[i].partner, ",") + 1 {
				it.names = append(it.names, r.at(at))
			}
		case r.is(i, "{") && it.kind == typeItem:
			it.body, it.members = i, r.itemsIn(i+1, r.tokens[i].partner, nil)
		case r.is(i, "(") && r.is(i+1, "*", "&") && i == from:
			name, _ := r.declarator(i + 1)
			it.names = []string{r.at(min(name, r.tokens[i].partner-1))}
		case r.isIdentifier(i) && r.is(i+1, ";", ",", "=", "["):
			it.names = append(it.names, r.at(i))
		}
	}
	it.names = slices.DeleteFunc(it.names, func(name string) bool { return slices.Contains(notNames, name) })
	it.device = it.device || r.find(from, it.end, deviceQualifiers...) < it.end
}

// notNames are the last words of a head that declares no name, such as that of `typedef struct {…} T`.
var notNames = []string{"struct", "class", "union", "enum", "typedef", "const", "int", "char", "unsigned"}

// ownNames returns the functions, types and namespaces that the source itself declares.
func ownNames(items []item) map[string]bool {
	own := map[string]bool{}
	eachItem(items, func(it item) {
		if it.kind != variableItem {
			for _, name := range slices.Concat(it.names, it.namespaces) {
				own[name] = true
			}
		}
	})
	return own
}

// eachItem visits the members of classes too.
func eachItem(items []item, visit func(item)) {
	for _, it := range items {
		visit(it)
		eachItem(it.members, visit)
	}
}
