package cpukernel

import (
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/xpuruntime/xpuruntime/cgo/cpu"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
)

type module struct {
	library   *cpu.Library
	functions []driver.Function
	variables map[string]variable
	writable  bool
	unload    sync.Once
	image     *image

	checking sync.Mutex
	checked  *checkedModule // once a launch has been checked
}

type function struct {
	module           *module
	index            int
	kernel           *cpu.Kernel
	name             string
	argsSize         int
	maxThreads       int
	staticShared     int
	synchronizesGrid bool
	refusal          error
}

// Load loads an image, with variables of its own.
func (Compiler) Load(compiled driver.Image) (driver.Module, error) {
	built, ok := compiled.(*image)
	if !ok {
		return nil, fault.New(fault.Compile, "this code was not compiled for the CPU device; compile its source there")
	}
	m, err := loadImage(built)
	if err != nil {
		return nil, err
	}
	return m, nil
}

func loadImage(built *image) (*module, error) {
	library, err := cpu.Open(built.Object, built.options.debuggable())
	if err != nil {
		return nil, fault.New(fault.Compile,
			"the compiled kernel does not load: %v; close modules that are not in use, or set TMPDIR to a folder "+
				"whose files may be executed", err)
	}
	m := &module{library: library, variables: built.Variables, writable: built.Writable, image: built}
	for index, info := range built.Kernels {
		f := &function{
			module:           m,
			index:            index,
			name:             info.Name,
			argsSize:         info.Signature.Size,
			maxThreads:       cpu.MaxThreads,
			staticShared:     info.StaticShared,
			synchronizesGrid: info.SynchronizesGrid,
			kernel: cpu.NewKernel(cpu.Entry{
				Address:   library.Address(info.Entry),
				TouchTLS:  library.Address(built.TouchTLS),
				TLSAnchor: built.TLSAnchor,
				TLSSize:   built.TLSSize,
				Polls:     info.Polls,
			}),
		}
		if info.Unsupported != "" {
			f.maxThreads, f.refusal = 0, fault.New(fault.Compile, "%s", info.Unsupported)
		} else if info.MaxThreads != 0 && !built.options.checked {
			if bound := int(library.Call(info.MaxThreads)); bound > 0 {
				f.maxThreads = min(bound, cpu.MaxThreads)
			}
		}
		m.functions = append(m.functions, f)
	}
	return m, nil
}

func (m *module) Functions() []driver.Function { return m.functions }

func (m *module) Symbol(name string) (address uintptr, size int64, found bool) {
	v, found := m.variables[strings.TrimPrefix(strings.ReplaceAll(name, " ", ""), "::")]
	if !found {
		return 0, 0, false
	}
	return m.library.Address(v.Value), int64(v.Size), true
}

func (m *module) Variables() []string { return slices.Collect(maps.Keys(m.variables)) }

func (m *module) HasWritableVariables() bool { return m.writable }

func (m *module) Unload() {
	m.unload.Do(m.library.Close)
	m.checking.Lock()
	defer m.checking.Unlock()
	if m.checked != nil {
		m.checked.Unload()
	}
}

func (f *function) MaxThreads() int { return f.maxThreads }

func (f *function) StaticSharedMemory() int { return f.staticShared }

func (f *function) SynchronizesGrid() bool { return f.synchronizesGrid }

// MaxCooperativeBlocks does not depend on the blocks: each gets a thread of the system.
func (f *function) MaxCooperativeBlocks(_, _ int) int {
	return max(cpu.MaxCooperativeBlocks, Workers())
}

func (f *function) Refusal() error { return f.refusal }
