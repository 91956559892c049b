package cpukernel

import (
	"bytes"
	"context"
	"crypto/sha256"
	"embed"
	"encoding/gob"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"sync"

	"github.com/xpuruntime/xpuruntime/cgo/cpu"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/cheaders"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/kernelcache"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/signature"
)

// Compiler implements driver.Compiler. Its zero value is ready to use.
type Compiler struct{}

// image is a built module, as the kernel cache stores it.
type image struct {
	Object             []byte
	Kernels            []kernelInfo
	Variables          map[string]variable
	DynamicShared      map[string]bool
	Writable           bool
	TouchTLS           uint64
	TLSAnchor, TLSSize uint64
	Log                string

	// What it was built from.
	source  driver.Source
	options options
}

// kernelInfo holds symbols by their values in the object.
type kernelInfo struct {
	Name             string
	Signature        signature.Signature
	ParamNames       []string
	Entry            uint64
	MaxThreads       uint64 // a function that gives the launch bounds, or 0
	StaticShared     int
	Polls            bool
	SynchronizesGrid bool
	Allocates        bool // it calls malloc or free
	UsesVariables    bool
	Unsupported      string // why it cannot run here, if it cannot
}

type variable struct{ Value, Size uint64 }

func (m *image) Signatures() []signature.Signature {
	signatures := make([]signature.Signature, len(m.Kernels))
	for i, kernel := range m.Kernels {
		signatures[i] = kernel.Signature
	}
	return signatures
}

// Compile builds source, or finds it in the kernel cache.
func (Compiler) Compile(ctx context.Context, source driver.Source) (driver.Image, error) {
	if err := source.Check(); err != nil {
		return nil, err
	}
	options, err := translateOptions(source.Options)
	if err != nil {
		return nil, err
	}
	built, err := compileImage(ctx, source, options)
	if err != nil {
		return nil, err
	}
	return built, nil
}

func compileImage(ctx context.Context, source driver.Source, options options) (*image, error) {
	tools, err := findToolchain()
	if err != nil {
		return nil, err
	}
	cache := kernelcache.Default()
	if options.checked {
		options.sourceDir = "."
	} else if options.debuggable() {
		options.sourceDir = cache.SourceDir(sourceFile, source.AllUnits()[0].Code)
	}
	key := []string{"cpu", recipeDigest(), tools.identity, options.sourceDir}
	if options.checked {
		key = append(key, cpu.HookAssembly())
	}
	var units []string
	for _, u := range source.AllUnits() {
		units = append(units, u.Path, u.Code)
	}
	for _, list := range [][]string{units, source.Names, source.Options, options.includeDirs} {
		key = append(append(key, strconv.Itoa(len(list))), list...)
	}
	encoded, err := cache.Get(ctx, key, func(ctx context.Context) ([]byte, kernelcache.Lookups, error) {
		b, err := newBuilder(ctx, tools, source, options)
		if err != nil {
			return nil, nil, err
		}
		defer os.RemoveAll(b.root)
		return b.buildEntry(cache, key)
	})
	if err != nil {
		return nil, err
	}
	built := new(image)
	if err := gob.NewDecoder(bytes.NewReader(encoded)).Decode(built); err != nil {
		return nil, fault.New(fault.Compile, "a cached kernel cannot be read (%v); delete %s", err, cache.Dir())
	}
	built.source, built.options = source, options
	return built, nil
}

// buildEntry returns an encoded image. If the preprocessor cannot say where it looks for headers, its
// output is the key, and each load runs it again.
func (b *builder) buildEntry(cache *kernelcache.Cache, key []string) ([]byte, kernelcache.Lookups, error) {
	if err := b.preprocess(); err != nil {
		return nil, nil, err
	}
	encode := func() ([]byte, error) {
		built, err := b.buildPreprocessed()
		if err != nil {
			return nil, err
		}
		var encoded bytes.Buffer
		err = gob.NewEncoder(&encoded).Encode(built)
		return encoded.Bytes(), err
	}
	if b.lookups != nil {
		encoded, err := encode()
		return encoded, b.lookups, err
	}
	key = slices.Clip(key)
	for _, u := range b.units {
		key = append(append(key, u.text), u.names...)
	}
	encoded, err := cache.Get(b.ctx, key, func(context.Context) ([]byte, kernelcache.Lookups, error) {
		wasHosted := b.hosted
		encoded, err := encode()
		if b.hosted != wasHosted {
			return encoded, nil, err // it was built from other text than the key's
		}
		return encoded, kernelcache.Lookups{}, err
	})
	return encoded, nil, err
}

// Import refuses: PTX and cubins are code for a GPU.
func (Compiler) Import([]byte, string, signature.Signature) (driver.Image, error) {
	return nil, fault.New(fault.Compile,
		"PTX and cubins cannot run on the CPU device; give the kernel's CUDA C++ source, or use a CUDA device")
}

// recipe is the code that decides what a build gives. It is part of the cache's key, so that
// nobody has to remember to change a version number.
//
//go:embed build.go columns.go compiler.go diagnostics.go entries.go flags.go link.go lookups.go object.go options.go
//go:embed padding.go preprocess.go stand_ins.go toolchain.go
//go:embed ptx/arithmetic.go ptx/instructions.go ptx/memory.go ptx/operands.go ptx/translate.go
//go:embed rewrite/asm.go rewrite/declarations.go rewrite/host.go rewrite/loops.go rewrite/outline.go rewrite/parameters.go
//go:embed rewrite/columns.go rewrite/host_declarations.go rewrite/lockstep.go rewrite/questions.go rewrite/statements.go
//go:embed rewrite/rewrite.go rewrite/tokens.go rewrite/unsupported.go rewrite/volatile.go rewrite/volatile_uses.go
var recipe embed.FS

var recipeDigest = sync.OnceValue(func() string {
	hash := sha256.New()
	fmt.Fprint(hash, cheaders.Digest())
	for _, files := range []embed.FS{recipe, driver.Recipe, signature.Recipe, cpu.Headers} {
		_ = fs.WalkDir(files, ".", func(path string, _ fs.DirEntry, _ error) error {
			text, _ := files.ReadFile(path)
			fmt.Fprintf(hash, "%s %d %s", path, len(text), text)
			return nil
		})
	}
	return string(hash.Sum(nil))
})
