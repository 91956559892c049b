package cpukernel

import (
	"fmt"
	"slices"
	"strings"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/cpukernel/rewrite"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/signature"
)

// wanted is a kernel of the module, and the unit that gets its entry.
type wanted struct {
	name, expression string // the second has its macros expanded
	unit             *unit
	paramNames       []string
}

// chooseKernels finds the named kernels, or with no names every one that can be named without arguments.
func (b *builder) chooseKernels() (kernels []wanted, err error) {
	if len(b.names) == 0 {
		return b.plainKernels(), nil
	}
	for i, name := range b.names {
		best, bestFit := wanted{}, 0
		for _, u := range b.units {
			expression := u.names[min(i, len(u.names)-1)]
			for _, kernel := range u.code.Kernels {
				if fit := fit(kernel, expression); fit > bestFit {
					best, bestFit = wanted{name, expression, u, kernel.ParamNames}, fit
				}
			}
		}
		if bestFit == 0 {
			return nil, b.noSuchKernel(name)
		}
		kernels = append(kernels, best)
	}
	return kernels, nil
}

// fit is 0 for a kernel that an expression cannot mean, and greatest for a definition of its whole name.
func fit(kernel rewrite.Kernel, expression string) (fit int) {
	if unqualified(kernel.Name) != unqualified(expression) {
		return 0
	}
	if stem, _, _ := strings.Cut(expression, "<"); kernel.Name == strings.TrimPrefix(strings.ReplaceAll(stem, " ", ""), "::") {
		fit += 2
	}
	if kernel.Defined {
		fit++
	}
	return fit + 1
}

func (b *builder) plainKernels() (kernels []wanted) {
	var all []rewrite.Kernel
	for _, u := range b.units {
		all = append(all, u.code.Kernels...)
	}
	first := 0 // of the unit's kernels in all
	for _, u := range b.units {
		for i, kernel := range u.code.Kernels {
			overloads := func(other rewrite.Kernel) bool {
				return other.Name == kernel.Name && (other.Defined || other.Template || other.Params != kernel.Params)
			}
			switch {
			case !kernel.Defined || kernel.Template:
			case slices.ContainsFunc(all[:first+i], overloads) || slices.ContainsFunc(all[first+i+1:], overloads):
				warning := "warning: the kernel " + kernel.Name + " is left out, since another has the same name; rename one\n"
				if !strings.Contains(b.log, warning) {
					b.log += warning
				}
			default:
				kernels = append(kernels, wanted{kernel.Name, "::" + kernel.Name, u, kernel.ParamNames})
			}
		}
		first += len(u.code.Kernels)
	}
	return kernels
}

func (b *builder) noSuchKernel(name string) error {
	var names []string
	for _, u := range b.units {
		if err := b.checkSourceAlone(u); err != nil {
			return err
		}
		for _, kernel := range u.code.Kernels {
			names = append(names, kernel.Name)
		}
	}
	slices.Sort(names)
	found := "none"
	if len(names) > 0 {
		found = strings.Join(slices.Compact(names), ", ")
	}
	return fault.New(fault.Compile, "the source has no __global__ function named %s; it has %s", name, found)
}

// entries returns the code that follows a unit's.
func entries(u *unit, kernels []wanted) string {
	const export = `extern "C" __attribute__((visibility("default"), flatten, no_sanitize("thread")))`
	var code strings.Builder
	for i, kernel := range kernels {
		if kernel.unit != u {
			continue
		}
		fmt.Fprintf(&code, "\ntypedef __xr::Entry<&%s> __xr_kernel_%d;\n", kernel.expression, i)
		fmt.Fprintf(&code, "void %s%d_(%s*) {}\n", signaturePrefix, i, signature.Probe(kernel.expression))
		fmt.Fprintf(&code, "%s void %s%d(xr_work* w, unsigned t) { __xr_kernel_%[3]d::run(w, t); }\n", export, entryPrefix, i)
		if u.code.HasLaunchBounds {
			fmt.Fprintf(&code, "%s unsigned %s%d() { return __xr_kernel_%[3]d::max_threads(); }\n", export, boundsPrefix, i)
		}
	}
	return code.String()
}

// unqualified strips a name of its namespaces and template arguments.
func unqualified(name string) string {
	stem, _, _ := strings.Cut(name, "<")
	return strings.TrimSpace(stem[strings.LastIndexByte(stem, ':')+1:])
}
