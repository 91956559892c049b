package cpukernel

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/xpuruntime/xpuruntime/cgo/cpu"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/cheaders"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/cpukernel/rewrite"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/kernelcache"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/signature"
)

// The files of a build, in its own folder.
const (
	builtinDir     = "xpuruntime-builtin/"
	cHeaderDir     = builtinDir + "c"
	standInDir     = builtinDir + "stand-ins"
	sourceFile     = "kernel.cu"
	preambleFile   = "xpuruntime-options"
	unlistableFile = builtinDir + "unlistable"
	entriesFile    = builtinDir + "kernel-names"
	rewrittenCpp   = "kernel.ii"
	objectFile     = "kernel.o"
	libraryFile    = "kernel.so"
	hooksFile      = "hooks.s"
)

// buildDir is deep enough for no `#include "../x.h"` to find a stranger's file among the temporary ones.
const buildDir = "x/x/x/x"

// maxStaticShared is CUDA's limit on the __shared__ variables of one kernel.
const maxStaticShared = 48 << 10

// A builder is one build, in a folder of its own.
type builder struct {
	ctx             context.Context
	tools           *toolchain
	options         options
	root            string // the temporary folder, deep in which dir lies
	dir, workingDir string
	units           []*unit
	names           []string // as the caller gave them

	// A hosted build has the system's headers, as one by nvcc has. Any other has only ours, and is far quicker.
	hosted               bool
	dropHostCode         bool
	rejected             bool // the compiler or the linker has refused something
	standIns             []string
	lacking              map[string]string   // see rewrite.Settings
	refused              map[string]bool     // likewise
	refusal              string              // what the compiler said of those
	lookups              kernelcache.Lookups // nil if they are not known
	preprocessorLog, log string
}

// A unit is one source on its way to an object.
type unit struct {
	driver.Unit
	file, object string
	searchesAll  bool     // its folder is on every header's search path
	text         string   // preprocessed
	names        []string // the builder's, with macros expanded
	code         rewrite.Result
}

// newBuilder writes the inputs to a folder, which the caller removes.
func newBuilder(ctx context.Context, tools *toolchain, source driver.Source, o options) (*builder, error) {
	made, err := os.MkdirTemp("", "xpuruntime-build-")
	if err != nil {
		return nil, noRoomToBuild(err)
	}
	b := &builder{ctx: ctx, tools: tools, options: o, root: made, names: source.Names, lacking: map[string]string{}, refused: map[string]bool{}}
	for i, given := range source.AllUnits() {
		u := &unit{Unit: given, file: stringFile(i), object: objectFile}
		if given.Path != "" {
			u.file = fmt.Sprint("xpuruntime-source-", i)
		}
		if len(source.AllUnits()) > 1 {
			u.object = fmt.Sprintf("source%d.o", i+1)
		}
		b.units = append(b.units, u)
	}
	if b.dir, err = filepath.Abs(filepath.Join(made, buildDir)); err == nil {
		if b.workingDir, err = os.Getwd(); err != nil {
			b.workingDir = b.dir // it has been removed, and holds no header
		}
		err = b.writeInputs()
	}
	if err != nil {
		_ = os.RemoveAll(made)
		return nil, noRoomToBuild(err)
	}
	return b, nil
}

// stringFile names a unit that has no path.
func stringFile(index int) string {
	if index == 0 {
		return sourceFile
	}
	return fmt.Sprintf("kernel%d.cu", index+1)
}

func (b *builder) write(name, text string) error {
	return os.WriteFile(filepath.Join(b.dir, name), []byte(text), 0o600)
}

func (b *builder) writeInputs() error {
	errs := []error{os.CopyFS(filepath.Join(b.dir, builtinDir), cpu.Headers), os.Mkdir(filepath.Join(b.dir, cHeaderDir), 0o700)}
	for name, text := range cheaders.ByName() {
		if name == "assert.h" { // ours serves a hosted build too
			errs = append(errs, b.write(builtinDir+"include/"+name, text))
		} else {
			errs = append(errs, b.write(filepath.Join(cHeaderDir, name), text))
		}
	}
	for _, u := range b.units {
		var text string
		text, u.searchesAll = u.Relocated(b.folder(u), u.Path)
		errs = append(errs, b.write(u.file, text+"\n\n#include <kernel-names>\n"))
	}
	return errors.Join(append(errs,
		b.write(preambleFile, "#include <xpuruntime/device.h>\n"+b.options.preamble+"#include <assert.h>\n"+b.preIncludes()),
		b.write(unlistableFile, unlistable),
		b.write(entriesFile, signature.Prelude+"\n"+namesMarker+"\n"+strings.Join(b.names, ";\n")+"\n"),
	)...)
}

// buildPreprocessed tries what nvcc would do with a source that does not build as NVRTC would have it.
func (b *builder) buildPreprocessed() (*image, error) {
	built, err := b.build()
	if !b.rejected || b.ctx.Err() != nil {
		return built, err
	}
	dropped := b.anyUnit(func(u *unit) bool { return u.code.DroppedHostCode })
	mayDrop := b.anyUnit(func(u *unit) bool { return u.code.HasHostFunctions && !u.code.DroppedHostCode })
	if b.hosted && !mayDrop {
		return nil, err
	}
	wasHosted := b.hosted
	b.hosted, b.dropHostCode = true, mayDrop
	againErr := b.preprocess()
	if againErr == nil {
		if built, againErr = b.build(); againErr == nil {
			return built, nil
		}
	}
	// A source that shows no sign of the host is more likely to have meant the first way.
	if dropped || !wasHosted && !mayDrop && b.anyUnit(func(u *unit) bool { return u.Path != "" }) || b.ctx.Err() != nil {
		return nil, againErr
	}
	return nil, err
}

func (b *builder) anyUnit(test func(*unit) bool) bool { return slices.ContainsFunc(b.units, test) }

// build turns the preprocessed units into an image.
func (b *builder) build() (*image, error) {
	b.log = b.preprocessorLog
	for _, u := range b.units {
		u.code = rewrite.Source(u.text, rewrite.Settings{
			BuiltinDir: builtinDir, Wanted: u.names, Linked: len(b.units) > 1, DropHostCode: b.dropHostCode,
			Lacking: b.lacking, Refused: b.refused,
		})
		if u.code.Unanswerable != "" {
			return nil, fault.New(fault.Compile, "%s%s", u.code.Unanswerable, b.refusal)
		}
	}
	kernels, err := b.chooseKernels()
	if err != nil {
		return nil, err
	}
	for _, u := range b.units {
		if err := b.compile(u, kernels); err != nil && (b.noteLacking(u, err.Error()) || b.noteRefused(u, err.Error())) {
			b.rejected = false
			return b.build()
		} else if err != nil {
			return nil, err
		}
	}
	built, err := b.link(kernels)
	if err != nil {
		return nil, err
	}
	if b.options.checked {
		return built, nil // the plain build has been judged, and this one keeps more dead code
	}
	for _, kernel := range built.Kernels {
		if kernel.Unsupported != "" && len(b.names) > 0 {
			return nil, fault.New(fault.Compile, "%s", kernel.Unsupported)
		}
		if kernel.Unsupported != "" {
			b.log += "note: " + kernel.Unsupported + "\n"
		}
		if kernel.StaticShared > maxStaticShared {
			return nil, fault.New(fault.Compile,
				"kernel %s uses too much shared data (%d bytes, %d max); use extern __shared__ memory for more",
				kernel.Name, kernel.StaticShared, maxStaticShared)
		}
	}
	if !b.options.quiet {
		built.Log = b.log
	}
	return built, nil
}

func (b *builder) compile(u *unit, kernels []wanted) error {
	err := b.compileText(u, u.code.Code+entries(u, kernels), "-o", u.object)
	if err == nil || b.ctx.Err() != nil {
		return err
	}
	first := firstError.FindStringSubmatch(err.Error())
	if first == nil || first[1] != entriesFile {
		return err
	}
	// The compiler's lines are about generated code, which the user has never seen.
	if err := b.checkSourceAlone(u); err != nil {
		return err
	}
	return fault.New(fault.Compile,
		"a kernel's name does not fit the source: %s\nEach name must be that of one __global__ function, "+
			`with its namespace and template arguments, such as "ns::scale<float>", and not an overloaded one.`, first[2])
}

// checkSourceAlone looks for an error in the user's code, without the entries that follow it. One
// such as an unclosed brace spoils those too, and says more than they do.
func (b *builder) checkSourceAlone(u *unit) error {
	source, _, _ := strings.Cut(u.code.Code, `# 1 "`+entriesFile)
	return b.compileText(u, source, "-fsyntax-only")
}

func (b *builder) compileText(u *unit, text string, flags ...string) error {
	text = withoutUnusedSections(text)
	if err := b.write(rewrittenCpp, text); err != nil {
		return noRoomToBuild(err)
	}
	_, said, err := b.run(b.compilerFlags(), flags, []string{rewrittenCpp})
	b.log += b.withSourceColumns(said, text)
	if err != nil {
		err = errors.New(b.withSourceColumns(err.Error(), text))
	}
	return b.compileError(err)
}

func (b *builder) run(args ...[]string) (output, said string, err error) {
	output, said, err = b.tools.run(b.ctx, b.dir, slices.Concat(args...)...)
	if err != nil && fromOurFile.MatchString(said) {
		err = errors.New(withoutOurFile(err.Error()))
	}
	return output, withoutOurFile(said), err
}
