package toolkit

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/cheaders"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/kernelcache"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/signature"
)

// Binary is compiled code, with a name, a symbol and a signature for each wanted kernel.
type Binary struct {
	Code       []byte `json:"-"` // a cubin, or PTX if the compiler is older than the GPU
	PTX        []byte `json:"-"` // what Code was made from, one unit after another
	Names      []string
	Symbols    []string
	Signatures []signature.Signature
	Log        string
	ByNVCC     bool // of any unit
	Linked     bool // or only relocatable
}

// Build compiles source for the compiler's target, or finds it in the kernel cache.
func (c *Compiler) Build(ctx context.Context, source driver.Source) (*Binary, error) {
	return c.cached(ctx, source, "module", (*job).module)
}

// entryFormat changes whenever one source would give another entry.
const entryFormat = "3"

// cached runs a job, unless the cache has what one of that kind made of the source.
func (c *Compiler) cached(ctx context.Context, source driver.Source, kind string, run func(*job) (*Binary, error)) (*Binary, error) {
	if err := source.Check(); err != nil {
		return nil, err
	}
	j := c.newJob(ctx, source)
	key := []string{entryFormat, kind, cheaders.Digest(), signature.Prelude, c.architecture()}
	for _, list := range [][]string{c.identity(), source.Names, source.Options} {
		key = append(append(key, fmt.Sprint(len(list))), list...)
	}
	for _, unit := range source.AllUnits() {
		key = append(key, unit.Path, unit.Code)
	}
	entry, err := kernelcache.Default().Get(ctx, key, func(context.Context) ([]byte, kernelcache.Lookups, error) {
		binary, err := run(j)
		if ctx.Err() != nil {
			return nil, nil, ctx.Err()
		}
		if err != nil {
			return nil, nil, err
		}
		header, err := json.Marshal(binary)
		return bytes.Join([][]byte{header, binary.PTX, binary.Code}, separator), j.lookups, err
	})
	if err != nil {
		return nil, err
	}
	binary := new(Binary)
	header, rest, _ := bytes.Cut(entry, separator)
	if binary.PTX, binary.Code, _ = bytes.Cut(rest, separator); len(binary.Code) == 0 {
		binary.Code = binary.PTX
	}
	return binary, json.Unmarshal(header, binary)
}

var separator = []byte{0}

// A job is one build of a source, which may take several runs of the compilers.
type job struct {
	*Compiler
	ctx         context.Context
	source      driver.Source
	definitions string   // lines for the top of each unit
	options     []string // the user's other options, apart from those that ask for linking
	linking     linking
	lookups     kernelcache.Lookups // of every run, or nil once one's are unknown
}

func (c *Compiler) newJob(ctx context.Context, source driver.Source) *job {
	j := &job{Compiler: c, ctx: ctx, source: source, lookups: kernelcache.Lookups{}}
	j.definitions, j.options = liftDefinitions(source.Options)
	j.linking, j.options = liftLinking(j.options)
	if len(source.AllUnits()) > 1 {
		j.linking = max(j.linking, relocatable)
	}
	return j
}

func (j *job) noteLookup(path string, read bool) {
	if j.lookups != nil {
		j.lookups[path] = j.lookups[path] || read
	}
}

func (j *job) module() (*Binary, error) {
	if j.linking == whole {
		built, err := j.units()[0].build(j.source.Names)
		if err == nil {
			return built.binary(), nil
		}
		if !needsDeviceRuntime.MatchString(err.Error()) {
			return nil, err
		}
		j.linking = relocatable
	}
	objects, err := j.buildUnits()
	if err != nil {
		return nil, err
	}
	return j.link(objects)
}

// An object is a compiled unit.
type object struct {
	fileName          string
	ptx, cubin, ltoIR []byte
	kernels           []kernel
	log               string
	byNVCC, linked    bool
}

type kernel struct {
	name, symbol string
	signature    signature.Signature
}

func (o *object) kernel(name string) (k kernel, found bool) {
	if i := slices.IndexFunc(o.kernels, func(k kernel) bool { return k.name == name }); i >= 0 {
		return o.kernels[i], true
	}
	return k, false
}

// keepOnly leaves those kernels, in that order, and reports whether it had them all.
func (o *object) keepOnly(names []string) bool {
	wanted := make([]kernel, len(names))
	for i, name := range names {
		var found bool
		if wanted[i], found = o.kernel(name); !found {
			return false
		}
	}
	o.kernels = wanted
	return true
}

func (o *object) binary() *Binary {
	b := &Binary{Code: o.cubin, PTX: o.ptx, Log: o.log, ByNVCC: o.byNVCC, Linked: o.linked}
	for _, k := range o.kernels {
		b.Names, b.Symbols, b.Signatures = append(b.Names, k.name), append(b.Symbols, k.symbol), append(b.Signatures, k.signature)
	}
	return b
}

var running atomic.Int64

// Busy reports whether NVRTC or nvJitLink is at work, as it may be after a cancelled Build has returned.
func Busy() bool { return running.Load() > 0 }

// inBackground calls one of those libraries, which may be slow to notice a cancellation.
func inBackground[T any](ctx context.Context, call func() (T, error)) (T, error) {
	var result, none T
	running.Add(1)
	err := driver.InBackground(func() (err error) {
		defer running.Add(-1)
		result, err = call()
		return err
	}).Wait(ctx)
	if ctx.Err() != nil {
		return none, ctx.Err()
	}
	return result, err
}
