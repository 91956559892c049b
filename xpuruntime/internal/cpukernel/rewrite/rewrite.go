package rewrite

import (
	"fmt"
	"regexp"
)

// Result is rewritten code, and what was learned of it.
type Result struct {
	Code string

	// These hold unqualified names.
	Kernels       map[string]bool // __global__ functions
	Variables     map[string]bool // at least the __device__, __constant__ and __managed__ variables
	DynamicShared map[string]bool // extern __shared__ arrays

	// HasLaunchBounds is whether the kernels answer __xr::describe.
	HasLaunchBounds bool
}

type rewriter struct {
	*unit
	Result
	functions []function
	declared  map[declaration]bool
}

// Clang rejects these wherever they do not come straight before a loop that it can unroll.
var unrollPragma = regexp.MustCompile(`(?m)^#pragma (no)?unroll\b.*$`)

// Source rewrites the output of the preprocessor, except what came from under builtinDir.
func Source(preprocessed, builtinDir string) (Result, error) {
	r := &rewriter{
		unit:     scan(unrollPragma.ReplaceAllString(preprocessed, ""), builtinDir),
		Result:   Result{Kernels: map[string]bool{}, Variables: map[string]bool{}, DynamicShared: map[string]bool{}},
		declared: map[declaration]bool{},
	}
	r.pairBrackets()
	for i, t := range r.tokens {
		if what := r.unsupported(i); what != "" {
			return Result{}, fmt.Errorf("%s:%d: error: %s cannot run on the CPU device; use a CUDA device", t.file, t.line, what)
		}
		switch t.text {
		case "asm", "__asm", "__asm__":
			r.rewriteAsm(i)
		case "__global__", "__device__", "__host__", "__shared__", "__constant__", "__managed__", "__forceinline__":
			if !r.tokens[i].replaced {
				r.rewriteDeclaration(i)
			}
		case "__restrict__", "__restrict":
			// It would promise a C++ compiler that no other thread writes there during a barrier.
			r.replace(i, "")
		case "__noinline__":
			if !r.is(i-1, "(", ",") {
				r.replace(i, "__attribute__((noinline))")
			}
		case "__launch_bounds__":
			r.HasLaunchBounds = true
			r.erase(i, r.next(i+1))
		}
	}
	if r.HasLaunchBounds {
		r.describeKernels()
	}
	r.rewriteLoops()
	r.Code = r.String()
	return r.Result, nil
}

var textureFunction = regexp.MustCompile(
	`^(tex([123]D|Cubemap)(fetch|gather|Layered)?(Lod|Grad)?|surf([123]D|Cubemap)(Layered)?(read|write))$`)

// unsupported names what the token at i begins, if that needs a GPU.
func (r *rewriter) unsupported(i int) string {
	switch {
	case r.is(i, "<<<") && !r.is(i-1, "operator"):
		return "a launch from a kernel (<<<...>>>)"
	case r.is(i, "__cluster_dims__"):
		return "thread block clusters"
	case r.is(i, "texture", "surface") && r.is(i+1, "<") && r.tokens[i].fileScope,
		r.is(i+1, "<", "(") && !r.is(i-1, ".", "->") && textureFunction.MatchString(r.at(i)):
		return "textures and surfaces (" + r.at(i) + ")"
	}
	return ""
}

// rewriteAsm makes PTX an error where it is reached, so a header may hold some that goes unused.
// An empty statement is only a barrier to the compiler, and stays one.
func (r *rewriter) rewriteAsm(i int) {
	open := i + 1
	for r.is(open, "volatile", "__volatile__", "__volatile", "inline") {
		open++
	}
	if !r.is(open, "(") {
		return
	}
	empty := r.is(open+1, `""`) && r.is(open+2, ")", ":", "::")
	r.erase(i, r.next(open))
	switch {
	case r.tokens[i].fileScope:
	case empty:
		r.replace(i, "__threadfence_block()")
	default:
		r.replace(i, "__xr::inline_ptx()")
	}
}

// describeKernels has each kernel begin by offering its launch bounds.
func (r *rewriter) describeKernels() {
	declared := map[string]string{}
	for _, f := range r.functions {
		if !f.kernel {
			continue
		}
		bounds := declared[f.name]
		if at := r.find(f.start, f.params, "__launch_bounds__"); at < f.params {
			bounds = r.join(at+2, r.next(at+1)-1)
		}
		if f.body == 0 {
			declared[f.name] = bounds
		} else {
			r.tokens[f.body].after += " if (__xr::describe(" + bounds + ")) return;"
		}
	}
}
