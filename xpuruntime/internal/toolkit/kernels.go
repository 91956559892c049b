package toolkit

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/signature"
)

// entry matches the definition of a kernel in PTX, and its linkage.
var entry = regexp.MustCompile(`(?m)^(\.visible |\.weak )?\.entry ([\w$]+)[^;{]*\{`)

// everyKernel compiles the unit for each kernel that is no template. The compiler's output lists them.
// Most symbols tell their signature too, which spares a second run.
func (u *unit) everyKernel() (*object, error) {
	built, err := u.compile(nil)
	if err != nil {
		return nil, err
	}
	var found []kernel
	var asked, unnamed []string
	for _, match := range entry.FindAllSubmatch(built.ptx, -1) {
		symbol := string(match[2])
		switch f := signature.ReadFunction(symbol); {
		case f.Template || signature.CheckName(f.Name) != nil:
		case slices.ContainsFunc(found, func(k kernel) bool { return k.name == f.Name }):
			unnamed = append(unnamed, f.Name)
		case f.Signature != nil && match[1] != nil: // a static kernel must be asked for, or it counts as unused
			found = append(found, kernel{f.Name, symbol, *f.Signature})
		default:
			found, asked = append(found, kernel{name: f.Name}), append(asked, "::"+f.Name)
		}
	}
	if asked != nil {
		if again, err := u.compileThoseThatFit(asked); err != nil {
			return nil, err
		} else if again != nil {
			built = again
		}
	}
	probed := *built
	built.kernels = nil
	for _, k := range found {
		if known, fits := probed.kernel("::" + k.name); fits {
			k.symbol, k.signature = known.symbol, known.signature
		}
		if k.symbol == "" || slices.Contains(unnamed, k.name) {
			built.log = strings.TrimSpace(built.log + fmt.Sprintf(
				"\n%s: warning: the kernel %s is left out, since that is not the name of one function; name it with its namespace, or rename it", u.fileName, k.name))
		} else {
			built.kernels = append(built.kernels, k)
		}
	}
	return built, nil
}

// compileThoseThatFit leaves out the names that do not compile, and returns nil if none does. The
// unit itself is known to compile.
func (u *unit) compileThoseThatFit(names []string) (built *object, err error) {
	var fitting []string
	var add func(some []string)
	add = func(some []string) {
		if more, err := u.compile(slices.Concat(fitting, some)); err == nil {
			built, fitting = more, append(fitting, some...)
		} else if len(some) > 1 {
			add(some[:len(some)/2])
			add(some[len(some)/2:])
		}
	}
	add(names)
	return built, u.ctx.Err()
}
