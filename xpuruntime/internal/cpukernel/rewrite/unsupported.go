package rewrite

import (
	"fmt"
	"hash/crc32"
	"regexp"
	"slices"
)

// unsupportedNames matches the functions and types that need a GPU, each kind in a group of its own.
var unsupportedNames = regexp.MustCompile(`^(?:` +
	`(tex(?:[123]D|Cubemap)(?:fetch|gather|Layered)?(?:Lod|Grad)?|surf(?:[123]D|Cubemap)(?:Layered)?(?:read|write))|` +
	`(__cluster\w+|this_cluster|cluster_group)|` +
	`(curand(?:_\w+)?|skipahead(?:_sequence)?)|` +
	`(cp_async_bulk\w*|memcpy_async_tx|barrier_arrive_tx)|` +
	`(cuda(?:Device|Stream|Event|Graph|Launch|Get|Peek|Mem|Malloc|Free|Func|Occupancy)\w*)|` +
	`(__is(?:Global|Local|Constant|GridConstant)))$`)

var unsupportedKinds = []string{
	"textures and surfaces", "thread block clusters", "cuRAND", "bulk copies", "the runtime API in a kernel", "this test of an address",
}

// isForeignNamespace knows the libraries whose headers may have been stood in for by empty ones.
func isForeignNamespace(name string) bool {
	return slices.Contains([]string{"thrust", "torch", "at", "c10", "pybind11", "py", "nvtx3"}, name)
}

func (r *rewriter) isForeign(i int, own map[string]bool) bool {
	return isForeignNamespace(r.at(i)) && !own[r.at(i)] && (r.is(i+1, "::") || r.is(i-1, "namespace"))
}

// unsupported names what the token at i begins, if that needs a GPU.
func (r *rewriter) unsupported(i int, own map[string]bool) string {
	switch {
	case r.is(i, "<<<") && !r.is(i-1, "operator"):
		return "a launch from a kernel (<<<...>>>)"
	case len(r.Lacking) > 0 && r.Lacking[r.place(i)] != "":
		return r.Lacking[r.place(i)]
	case r.isForeign(i, own):
		return r.join(i, i+3)
	case r.isIdentifier(i) && r.is(i+1, "<", "(") && !r.is(i-1, ".", "->") && !own[r.at(i)]:
		if groups := unsupportedNames.FindStringSubmatch(r.at(i)); groups != nil {
			return fmt.Sprintf("%s (%s)", unsupportedKinds[slices.Index(groups[1:], r.at(i))], r.at(i))
		}
	}
	return ""
}

// replaceUnsupported empties each function that needs a GPU, so that it fails only the kernels that reach it.
// It returns those whose types went with their bodies. They are left undefined, and the compiler finds their callers.
func (r *rewriter) replaceUnsupported(items []item, own map[string]bool) (untyped []item) {
	eachItem(items, func(it item) {
		if it.kind != functionItem || it.body == 0 || it.isHost() && r.DroppedHostCode {
			return
		}
		for i := it.head; i < it.end; i++ {
			what, end := r.unsupported(i, own), r.tokens[it.body].partner
			if what == "" {
				continue
			}
			r.remove(it.body+1, end)
			if !r.typeNeedsBody(it) || !anyIn(it.body, end, func(at int) bool { return r.is(at, "return") && !r.is(at+1, ";") }) {
				r.tokens[end].before = r.callUnsupported(i, what) + ";"
				return
			}
			r.Untyped[last(it.names)], untyped = what, append(untyped, it)
			r.remove(it.body, it.end)
			if len(it.qualifiers) > 0 && !r.is(it.start+2, ">") { // only a specialization may be declared again
				r.remove(it.start, it.end)
			} else {
				r.endWithSemicolon(end)
			}
			return
		}
	})
	return untyped
}

// refuseUntyped notes an error if the code that stays may ask about such a function. A trait would quietly say no.
func (r *rewriter) refuseUntyped(untyped []item) {
	for _, it := range untyped {
		asked := newQuestions()
		r.noteQuestions(&asked, 0, len(r.tokens))
		name, word := last(it.names), last(it.names)
		if name == "operator" {
			symbol := r.find(it.head, it.params, "operator") + 1
			name, word = r.join(symbol-1, it.params), r.at(symbol)
		}
		if r.Unanswerable == "" && (asked.functions[word] || asked.members[word] || asked.traits && name != word) {
			r.Unanswerable = fmt.Sprintf("%s: device code may ask about %s, as a trait or decltype does, and the CPU device cannot "+
				"deduce its type, since it cannot run %s; write its return type out, or use a CUDA device",
				r.place(it.head), name, r.Untyped[last(it.names)])
		}
	}
}

// callUnsupported returns the call that stands for what lies at a token.
func (r *rewriter) callUnsupported(i int, what string) string {
	message := fmt.Sprintf("%s: %s cannot run on the CPU device", r.place(i), what)
	id := crc32.ChecksumIEEE([]byte(message))
	r.Unsupported[id] = message
	return fmt.Sprintf("__xr::unsupported<%du>()", id)
}
