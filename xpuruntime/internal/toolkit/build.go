package toolkit

import (
	"bytes"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/xpuruntime/xpuruntime/cgo/cuda"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/cheaders"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/kernelcache"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/signature"
)

// Binary is compiled code, with a symbol and a signature for each wanted kernel.
type Binary struct {
	Code       []byte // a cubin, or PTX if NVRTC is older than the GPU
	PTX        []byte // what Code was made from
	Symbols    []string
	Signatures []signature.Signature
}

// Build compiles source for the compiler's target, or finds it in the kernel cache.
func (c *Compiler) Build(ctx context.Context, source driver.Source) (*Binary, error) {
	program, err := c.program(source)
	if err != nil {
		return nil, err
	}
	key := slices.Concat(c.identity(), []string{cheaders.Digest(), program.Source}, program.Names, []string{"options"}, program.Options)
	entry, err := kernelcache.Default().Get(ctx, key, func(ctx context.Context) ([]byte, kernelcache.Lookups, error) {
		return c.compile(ctx, program)
	})
	if err != nil {
		return nil, err
	}
	return decodeEntry(entry)
}

// epilogue follows the user's source, whose line numbers therefore stay as they are. The symbol of
// an instance of its kernel spells out a signature.
var epilogue = "\n\n#line 1 \"signature\"\n" + signature.Prelude +
	"template <class xpu_T> __global__ void xpu_probe_kernel() {}\n" +
	"#ifdef __has_include\n#if __has_include(\"" + lastLookup + "\")\n#endif\n#endif\n"

// lastLookup is a path that cannot exist. To see NVRTC try it shows that its lookups are observed.
const lastLookup = "/dev/null/xpuruntime"

func lookupsOf(program cuda.Program, output cuda.Output) kernelcache.Lookups {
	if hasOption(program.Options, "pch", "use-pch") {
		return nil // a precompiled header stands in for files that are then never opened
	}
	lookups := kernelcache.Lookups{}
	for _, lookup := range output.Lookups {
		if lookup.Path == lastLookup {
			return lookups
		}
		lookups[lookup.Path] = lookups[lookup.Path] || lookup.Found
	}
	return nil
}

func (c *Compiler) program(source driver.Source) (cuda.Program, error) {
	definitions, options := liftDefinitions(source.Options)
	program := cuda.Program{
		Source:   definitions + strings.TrimPrefix(source.Code, "\ufeff") + epilogue,
		FileName: "kernel.cu", Headers: cheaders.ByName(), Options: c.options(options),
	}
	for _, name := range source.Names {
		program.Names = append(program.Names, name, "xpu_probe_kernel<"+signature.Probe(name)+">")
	}
	return program, source.Check()
}

const defaultDevice = "-default-device"

var running atomic.Int64

// Busy reports whether NVRTC is at work, as it may be after a cancelled Build has returned.
func Busy() bool { return running.Load() > 0 }

// compile returns a cache entry: symbols, PTX and cubin. NVRTC may be slow to notice a
// cancellation, so it runs on a goroutine of its own.
func (c *Compiler) compile(ctx context.Context, program cuda.Program) ([]byte, kernelcache.Lookups, error) {
	var output cuda.Output
	running.Add(1)
	err := driver.InBackground(func() (err error) {
		defer running.Add(-1)
		output, err = c.nvrtc.Compile(ctx, program)
		// As on the CPU device, a kernel may call a function that lacks __device__. The option is no
		// default, because it changes the meaning of headers that are written for both sides.
		if err != nil && strings.Contains(output.Log, defaultDevice) && !hasOption(program.Options, "default-device", "device-as") {
			program.Options = append(slices.Clip(program.Options), defaultDevice)
			output, err = c.nvrtc.Compile(ctx, program)
		}
		return err
	}).Wait(ctx)
	switch {
	case ctx.Err() != nil:
		return nil, nil, ctx.Err()
	case err != nil:
		return nil, nil, c.explain(err, output.Log)
	case len(output.PTX) == 0:
		return nil, nil, fault.New(fault.Compile, "NVRTC made no code that can be loaded; leave out options such as -dlto")
	}
	return bytes.Join([][]byte{[]byte(strings.Join(output.Symbols, " ")), output.PTX, output.Cubin}, separator), lookupsOf(program, output), nil
}

var separator = []byte{0}

func decodeEntry(entry []byte) (*Binary, error) {
	symbols, rest, _ := bytes.Cut(entry, separator)
	ptx, code, _ := bytes.Cut(rest, separator)
	if len(code) == 0 {
		code = ptx
	}
	binary := &Binary{Code: code, PTX: ptx}
	for pair := range slices.Chunk(strings.Fields(string(symbols)), 2) {
		sig, err := signature.Decode(pair[len(pair)-1])
		if err != nil {
			return nil, err
		}
		binary.Symbols, binary.Signatures = append(binary.Symbols, pair[0]), append(binary.Signatures, sig)
	}
	return binary, nil
}

var (
	missingHeader = regexp.MustCompile(`(?:cannot|could not) open source file "([^"]+)"`)
	cudaHeader    = regexp.MustCompile(`^(cuda[_/.]|cu[A-Z]|cub/|thrust/|nv/|crt/|cooperative_groups|mma\.h|vector_|device_|math_)`)
)

// explain adds a remedy to the compiler's lines where they do not suggest one.
func (c *Compiler) explain(err error, log string) error {
	var advice string
	switch header := missingHeader.FindStringSubmatch(log); {
	case header != nil && cudaHeader.MatchString(header[1]):
		advice = fmt.Sprintf("\n<%s> comes with CUDA; %s", header[1], installAdvice(c.nvrtc.Major))
	case header != nil:
		advice = "\nName a header's folder with the option -I. Of the C++ library, kernels have <cuda/std/...> and a few C headers."
	case strings.Contains(log, "__nv_name_map") && !strings.Contains(log, "kernel.cu("):
		advice = "\nEach name must be that of one __global__ function in the source, with its namespace and template arguments."
	}
	return fault.New(fault.Compile, "the kernel does not compile (%v):\n%s%s", err, log, advice)
}
