package cuda

import (
	"bytes"
	"context"
	"debug/elf"
	"fmt"
	"slices"
	"strings"
	"sync"

	cu "github.com/xpuruntime/xpuruntime/cgo/cuda"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/codescan"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/signature"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/toolkit"
)

type image struct {
	code       []byte
	output     driver.Output
	names      []string
	symbols    []string
	signatures []signature.Signature
	declared   bool // the signatures are the user's word, not the compiler's
	contents   contents
	origin     *origin
}

func (i *image) Names() []string                   { return i.names }
func (i *image) Output() driver.Output             { return i.output }
func (i *image) Signatures() []signature.Signature { return i.signatures }

func (d *device) Compile(ctx context.Context, source driver.Source) (driver.Image, error) {
	compiler, err := toolkit.Find(targetOf(d.gpu))
	if err != nil {
		return nil, err
	}
	binary, err := compiler.Build(ctx, source)
	if err != nil {
		return nil, err
	}
	described := binary.PTX
	if binary.Linked {
		described = binary.Code
	}
	found, err := inspect(described)
	if err != nil {
		return nil, err
	}
	return &image{
		names: binary.Names, output: outputOf(binary.Code, binary.PTX, binary.Log), code: binary.Code,
		symbols: binary.Symbols, signatures: binary.Signatures, contents: found, origin: d.originOf(compiler, source, binary),
	}, nil
}

func (d *device) Import(binary []byte, symbol string, sig signature.Signature) (driver.Image, error) {
	if symbol == "" || strings.ContainsRune(symbol, 0) {
		return nil, fault.New(fault.Value, "%q is not a symbol; give the kernel's name as it appears in the PTX or cubin", symbol)
	}
	found, err := inspect(binary)
	if err != nil {
		return nil, err
	}
	binary = bytes.Clone(binary)
	return &image{
		names: []string{symbol}, output: outputOf(binary, nil, ""), code: binary,
		symbols: []string{symbol}, signatures: []signature.Signature{sig}, declared: true, contents: found,
	}, nil
}

// outputOf describes code, and the PTX that it was made from if that is known.
func outputOf(code, ptx []byte, log string) driver.Output {
	if bytes.HasPrefix(code, []byte(elf.ELFMAG)) || bytes.HasPrefix(code, []byte(fatbinMagic)) {
		return driver.Output{PTX: ptx, Cubin: code, Log: log}
	}
	return driver.Output{PTX: code, Log: log}
}

type module struct {
	device    *device
	handle    cu.Module
	functions []*function
	contents  contents
	origin    *origin

	mutex    sync.Mutex // guards the rest
	variants []*module
	unloaded bool
}

type function struct {
	handle                   cu.Function
	context                  cu.Context
	maxThreads, staticShared int
	offsets                  []uint32 // of its arguments, if they go by address
	allOffsets               []uint32 // for a launch that takes them in no other way
	argsSize                 int
	traits                   codescan.Traits
	overlappable
}

func (f *function) MaxThreads() int         { return f.maxThreads }
func (f *function) StaticSharedMemory() int { return f.staticShared }

func (d *device) Load(i driver.Image) (driver.Module, error) {
	m, err := d.load(i.(*image))
	if err != nil {
		return nil, err
	}
	return m, nil
}

func (d *device) load(i *image) (*module, error) {
	if err := d.Open(); err != nil {
		return nil, err
	}
	handle, log, status := d.context().LoadModule(i.code)
	if status != cu.OK {
		return nil, loadError(status, "loading the code", log)
	}
	m := &module{device: d, handle: handle, contents: i.contents, origin: i.origin}
	for index := range i.symbols {
		f, err := d.loadFunction(handle, i, index)
		if err != nil {
			m.Unload()
			return nil, err
		}
		f.init(m, i.symbols[index])
		m.functions = append(m.functions, f)
	}
	if i.contents.prints {
		d.prints.Store(true)
	}
	return m, nil
}

// loadError blames the code, unless the device has failed or is full.
func loadError(status cu.Status, doing, log string) error {
	err := statusError(status, doing)
	if err.Kind == fault.Device && !err.Sticky {
		err.Kind = fault.Compile
	}
	err.Message = strings.TrimSpace(err.Message + "\n" + log)
	return err
}

func (d *device) loadFunction(m cu.Module, i *image, index int) (*function, error) {
	symbol := i.symbols[index]
	handle, maxThreads, staticShared, status := d.context().LoadFunction(m, symbol, d.info.MaxSharedMemory)
	if status != cu.OK {
		return nil, loadError(status, fmt.Sprintf("loading the kernel %q", symbol), "")
	}
	f := &function{handle: handle, context: d.context(), maxThreads: maxThreads, staticShared: staticShared}
	f.traits = i.contents.functions.Kernel(symbol)
	if index < len(i.signatures) { // the backend's own kernels have none
		f.offsets, f.argsSize = offsetsByAddress(i.signatures[index]), i.signatures[index].Size
		f.allOffsets = offsetsOf(i.signatures[index])
	}
	if i.declared {
		if err := d.checkSignature(f, symbol, i.signatures[index]); err != nil {
			return nil, err
		}
	}
	return f, nil
}

// offsetsByAddress returns where each argument starts, or nil if the driver can take them in one
// piece. A parameter is aligned within the GPU's constant bank, where the first lies at a multiple of
// 16 that depends on the architecture. So only the driver can place one that may need more, and before
// CUDA 12.4 it does not say where.
func offsetsByAddress(sig signature.Signature) []uint32 {
	const bankAlignment = 16
	if slices.ContainsFunc(sig.Params, func(p signature.Param) bool {
		return !p.Pointer && (p.Scalar == signature.Struct || p.Align > bankAlignment)
	}) {
		return offsetsOf(sig)
	}
	return nil
}

func offsetsOf(sig signature.Signature) (offsets []uint32) {
	for _, p := range sig.Params {
		offsets = append(offsets, uint32(p.Offset))
	}
	return offsets
}

// checkSignature compares the parameters' count, sizes and offsets, if the driver can tell them.
func (d *device) checkSignature(f *function, symbol string, sig signature.Signature) error {
	for index := 0; ; index++ {
		offset, size, status := d.context().Parameter(f.handle, index)
		var problem string
		switch declared := index < len(sig.Params); {
		case status == cu.NeedsNewerDriver, status == cu.InvalidValue && !declared:
			return nil
		case status == cu.InvalidValue:
			problem = fmt.Sprintf("it has only %d parameters", index)
		case status != cu.OK:
			return check(status, "reading a kernel's parameters")
		case !declared:
			problem = fmt.Sprintf("it has more than %d parameters", index)
		case size != sig.Params[index].PackedSize() || f.offsets == nil && offset != sig.Params[index].Offset:
			problem = fmt.Sprintf("its parameter %d has %d bytes at offset %d", index+1, size, offset)
		default:
			continue
		}
		return fault.New(fault.Compile, "the signature %v is not that of %q: %s; correct the signature", sig, symbol, problem)
	}
}

func (m *module) Functions() []driver.Function {
	functions := make([]driver.Function, len(m.functions))
	for i, f := range m.functions {
		functions[i] = f
	}
	return functions
}

func (m *module) Symbol(name string) (address uintptr, size int64, found bool) {
	symbol, known := m.contents.variables[strings.TrimPrefix(name, "::")]
	if !known {
		symbol = name
	}
	if symbol == "" || strings.ContainsRune(symbol, 0) {
		return 0, 0, false
	}
	address, size, status := m.device.context().Variable(m.handle, symbol)
	return address, size, status == cu.OK
}

func (m *module) Variables() []string { return m.contents.written }

func (m *module) HasWritableVariables() bool { return m.contents.writable }

func (m *module) Unload() {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	for _, variant := range m.variants {
		variant.Unload()
	}
	m.unloaded = true
	m.device.context().UnloadModule(m.handle)
}
