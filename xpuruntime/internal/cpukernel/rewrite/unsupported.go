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
func (r *rewriter) replaceUnsupported(items []item, own map[string]bool) {
	eachItem(items, func(it item) {
		if it.kind != functionItem || it.body == 0 || it.isHost() && r.DroppedHostCode {
			return
		}
		for i := it.head; i < it.end; i++ {
			if what := r.unsupported(i, own); what != "" {
				r.remove(it.body+1, r.tokens[it.body].partner)
				r.tokens[r.tokens[it.body].partner].before = r.callUnsupported(i, what) + ";"
				return
			}
		}
	})
}

// callUnsupported returns the call that stands for what lies at a token.
func (r *rewriter) callUnsupported(i int, what string) string {
	message := fmt.Sprintf("%s: %s cannot run on the CPU device", r.place(i), what)
	id := crc32.ChecksumIEEE([]byte(message))
	r.Unsupported[id] = message
	return fmt.Sprintf("__xr::unsupported<%du>()", id)
}
