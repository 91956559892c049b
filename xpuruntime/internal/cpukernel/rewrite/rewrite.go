package rewrite

import (
	"regexp"
	"slices"
	"strings"
)

// Settings says what kind of source is rewritten.
type Settings struct {
	BuiltinDir string   // what came from under it is left alone, as the system's headers are
	Wanted     []string // the names of the wanted kernels, whose template arguments must stay declared
	Linked     bool     // other sources may use its device functions

	// DropHostCode applies CUDA's rule that a function with no qualifier is the host's, even if the
	// source shows no sign of using the host.
	DropHostCode bool

	// Lacking says, for places such as "kernel.cu:12", what the compiler has missed there: part of a built-in
	// library, or the type of one of Untyped.
	Lacking map[string]string

	// Refused holds those of an earlier result's HostPlaces at which the compiler has found an error.
	Refused map[string]bool
}

// Result is rewritten code, and what was learned of it.
type Result struct {
	Code    string
	Kernels []Kernel // in the order of their declarations

	// These hold unqualified names.
	Variables     map[string]bool // at least the __device__, __constant__ and __managed__ variables
	DynamicShared map[string]bool // extern __shared__ arrays
	HostNames     map[string]bool // functions and variables with no qualifier

	HostVariables map[string]bool   // those that stay for their types' sake, with their namespaces
	HostUses      map[string]string // where device code first has each of HostNames
	HostPlaces    map[string]bool   // the lines that stay only for the host's declarations
	Unanswerable  string            // an error, if device code may ask about one of those that had to go

	// Unsupported gives the message for each __xr::unsupported<N>, which stands for what needs a GPU.
	Unsupported map[uint32]string
	// Untyped says the same for each auto function that has lost its body, and so its type.
	Untyped map[string]string

	HasHostFunctions bool
	DroppedHostCode  bool
	HasLaunchBounds  bool // the kernels answer __xr::describe
}

// Kernel is a declaration of a __global__ function.
type Kernel struct {
	Name              string // with its namespaces
	Template, Defined bool
	Params            int
	ParamNames        []string
}

type rewriter struct {
	*unit
	Settings
	Result
	functions []function
	declared  map[declaration]bool
}

// Clang rejects the first kind wherever it does not come straight before a loop that it can unroll. The
// others may be left with no loop at all.
var loopPragma = regexp.MustCompile(`(?m)^#pragma ((no)?unroll|GCC (unroll|ivdep)|clang loop|omp)\b.*$`)

// Source rewrites the output of the preprocessor.
func Source(preprocessed string, settings Settings) Result {
	r := &rewriter{
		unit:     scan(loopPragma.ReplaceAllString(preprocessed, ""), settings.BuiltinDir),
		Settings: settings,
		Result: Result{
			Variables: map[string]bool{}, DynamicShared: map[string]bool{}, HostNames: map[string]bool{},
			HostVariables: map[string]bool{}, HostUses: map[string]string{}, HostPlaces: map[string]bool{},
			Unsupported: map[uint32]string{}, Untyped: map[string]string{},
		},
		declared: map[declaration]bool{},
	}
	r.pairBrackets()
	if r.isBalanced() {
		r.keepDeviceCode()
	}
	for i, t := range r.tokens {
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
		case "__cluster_dims__":
			r.erase(i, r.next(i+1))
		}
	}
	if r.HasLaunchBounds {
		r.describeKernels()
	}
	r.rewriteLoops()
	r.Code = r.String()
	return r.Result
}

// keepDeviceCode lists the kernels, and takes away what is the host's or needs a GPU.
func (r *rewriter) keepDeviceCode() {
	items := r.outline()
	for _, it := range items {
		if it.kind == functionItem && it.kernel {
			name := strings.Join(slices.Concat(it.namespaces, it.qualifiers, it.names), "::")
			r.Kernels = append(r.Kernels, Kernel{name, it.template, it.body != 0, r.countParams(it.params), r.parameterNames(it.params)})
		} else if it.isHost() {
			for _, name := range it.names {
				r.HostNames[name] = len(it.qualifiers) == 0 || r.HostNames[name]
			}
		}
	}
	r.DroppedHostCode = r.DropHostCode || slices.ContainsFunc(items, r.usesHost)
	eachItem(items, func(it item) { r.HasHostFunctions = r.HasHostFunctions || it.kind == functionItem && it.isHost() })
	own := ownNames(items)
	untyped := r.replaceUnsupported(items, own)
	if r.DroppedHostCode {
		r.dropHostCode(items, own)
	} else {
		r.dropUnusedTemplates(items)
	}
	r.refuseUntyped(untyped)
	r.sweep()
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
