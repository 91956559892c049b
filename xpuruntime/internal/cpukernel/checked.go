package cpukernel

import (
	"context"
	"debug/elf"
	"slices"
	"strings"

	"github.com/xpuruntime/xpuruntime/cgo/cpu"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
)

// A checkedModule is the second build of a module, in which every access calls the checker.
type checkedModule struct {
	*module
	file      elfFile
	codeSize  uintptr
	ranges    []cpu.Range // its own memory
	names     []string    // of those, for a report
	variables *mirror
}

// A checkedFunction is a function for one checked launch.
type checkedFunction struct {
	*function
	request *driver.Check
}

func (f *function) Checked(c *driver.Check) driver.Function { return checkedFunction{f, c} }

func (f *function) BuildChecked() { _, _ = f.module.checkedBuild() }

// checkedBuild compiles and loads it on first use. A failure is not kept, since a header may come back.
func (m *module) checkedBuild() (*checkedModule, error) {
	m.checking.Lock()
	defer m.checking.Unlock()
	if m.checked != nil {
		return m.checked, nil
	}
	options := m.image.options
	options.checked, options.debug, options.lineInfo, options.quiet = true, false, false, true
	built, err := compileImage(context.Background(), m.image.source, options)
	if err != nil {
		return nil, fault.During("build the kernel again to check it", err)
	}
	if !slices.EqualFunc(built.Kernels, m.image.Kernels, func(a, b kernelInfo) bool {
		return a.Name == b.Name && slices.Equal(a.Signature.Params, b.Signature.Params)
	}) {
		return nil, fault.New(fault.Compile, "the kernel cannot be checked, since a header has changed its parameters; make the module anew")
	}
	c := new(checkedModule)
	plain, err := parseELF(m.image.Object)
	if err == nil {
		c.file, err = parseELF(built.Object)
	}
	if err == nil {
		c.module, err = loadImage(built)
	}
	if err != nil {
		return nil, err
	}
	c.variables = newMirror(m.library, plain, c.library, c.file, built.Variables)
	c.listRanges()
	m.checked = c
	return c, nil
}

func (c *checkedModule) listRanges() {
	add := func(start uintptr, size uint64, flags cpu.RangeFlags, name string) {
		c.ranges = append(c.ranges, cpu.Range{Start: start, Size: uintptr(size), Flags: flags, Slot: -1})
		c.names = append(c.names, name)
	}
	for _, s := range c.file.symbols {
		switch kind := elf.ST_TYPE(s.Info); {
		case s.Name == cpu.HookTable:
			c.library.SetHooks(s.Value)
		case isStaticShared(s, c.image.DynamicShared):
			add(uintptr(s.Value), s.Size, cpu.ThreadLocal|cpu.Shared|cpu.Writable, spellVariable(s.Name))
		case kind == elf.STT_TLS:
			add(uintptr(s.Value), s.Size, cpu.ThreadLocal|cpu.Untracked|cpu.Writable, "")
		case c.file.isVariable(s, c.image.Variables):
			add(c.library.Address(s.Value), s.Size, cpu.Writable, spellVariable(s.Name))
		case kind == elf.STT_OBJECT && builtinSymbol.MatchString(s.Name):
			add(c.library.Address(s.Value), s.Size, cpu.Untracked|cpu.Writable, "")
		}
	}
	for _, section := range c.file.Sections {
		if section.Flags&elf.SHF_EXECINSTR != 0 {
			c.codeSize = max(c.codeSize, uintptr(section.Addr+section.Size))
		} else if section.Flags&elf.SHF_ALLOC != 0 && (section.Flags&elf.SHF_WRITE == 0 || strings.HasPrefix(section.Name, ".data.rel.ro")) {
			add(c.library.Address(section.Addr), section.Size, cpu.Untracked, "a constant")
		}
	}
}

// run reports a finding to the check's outcome, and returns only what is a fault of the device.
func (f checkedFunction) run(l *driver.Launch) error {
	if err := f.check(l); err != nil {
		return err
	}
	c, err := f.module.checkedBuild()
	if err != nil {
		f.request.Outcome.Report(err)
		return nil
	}
	info := &c.image.Kernels[f.index]
	r := report{launch: l, kernel: info, module: c, views: f.request.Views}
	indirect := f.request.Indirect || info.UsesVariables
	check := cpu.Check{Code: c.library.Address(0), CodeSize: c.codeSize, Repeatable: !f.request.Concurrent && !info.Allocates}
	add := func(views []driver.View, flags cpu.RangeFlags) {
		for _, v := range views {
			added := cpu.Range{Start: v.Address, Size: uintptr(v.Size), Flags: flags, Slot: -1}
			if v.Writable {
				added.Flags |= cpu.Writable
			}
			if v.Param >= 0 && !indirect {
				added.Slot = info.Signature.Params[v.Param].Offset
			}
			check.Ranges = append(check.Ranges, added)
		}
	}
	add(f.request.Views, 0)
	check.Ranges = append(check.Ranges, c.ranges...)
	if indirect {
		add(f.request.Known, cpu.Indirect)
		add(f.request.Freed, cpu.Freed)
	}
	r.ranges = check.Ranges

	if info.UsesVariables {
		defer c.variables.borrow()()
	}
	status, detail, finding := c.functions[f.index].(*function).kernel.RunChecked(l.Grid, l.Block, l.SharedMemory, l.Args, l.Cooperative, check)
	switch status {
	case cpu.Done:
	case cpu.Found:
		f.request.Outcome.Report(r.explain(finding))
	case cpu.NoMemory:
		f.request.Outcome.Report(fault.New(fault.OutOfMemory, "there is too little memory to check kernel %s; check it on less data", f.name))
	default:
		return f.failure(status, detail)
	}
	return nil
}
