package cpukernel

import (
	"debug/elf"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"unsafe"

	"github.com/xpuruntime/xpuruntime/cgo/cpu"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/cpukernel/rewrite"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/signature"
)

// link makes one object of the units', edits it, and makes that a library.
func (b *builder) link(kernels []wanted) (*image, error) {
	all := rewrite.Result{Variables: map[string]bool{}, DynamicShared: map[string]bool{}, Unsupported: map[uint32]string{}}
	var objects []string
	for _, u := range b.units {
		maps.Copy(all.Variables, u.code.Variables)
		maps.Copy(all.DynamicShared, u.code.DynamicShared)
		maps.Copy(all.Unsupported, u.code.Unsupported)
		objects = append(objects, u.object)
	}
	if len(objects) > 1 {
		if _, _, err := b.run(objects, []string{"-r", "-nostdlib", "-o", objectFile}); err != nil {
			return nil, b.linkError(err)
		}
	}
	object, err := readUses(filepath.Join(b.dir, objectFile))
	if err != nil {
		return nil, b.unreadable(err)
	}
	needed := object.reach(func(s elf.Symbol) bool {
		return strings.HasPrefix(s.Name, "__xr_") ||
			elf.ST_TYPE(s.Info) == elf.STT_OBJECT && all.Variables[unqualified(signature.VariableName(s.Name))]
	})
	for _, symbol := range needed {
		name := signature.VariableName(symbol.Name)
		if !all.Variables[unqualified(name)] && b.anyUnit(func(u *unit) bool { return u.code.HostVariables[name] }) {
			return nil, fault.New(fault.Compile, "%s", belongsToHost(name))
		}
	}
	if name := object.initializedByCode(needed); name != "" && !b.options.debug && !b.options.checked {
		return nil, fault.New(fault.Compile,
			"variable %s needs dynamic initialization, which no device does; give it a constant value", signature.VariableName(name))
	}
	object.leaveHostUnlinked(needed)
	padSharedMemory(object.elfFile, all.DynamicShared, b.options.checked)
	inputs := []string{objectFile}
	if b.options.checked {
		padVariables(object.elfFile)
		inputs = append(inputs, hooksFile)
		if err := b.write(hooksFile, cpu.HookAssembly()); err != nil {
			return nil, noRoomToBuild(err)
		}
	}
	if err := b.write(objectFile, string(object.data)); err != nil {
		return nil, noRoomToBuild(err)
	}
	if _, _, err := b.run(inputs, []string{"-o", libraryFile}, linkFlags); err != nil {
		return nil, b.linkError(err)
	}
	built, err := readImage(object, filepath.Join(b.dir, libraryFile), kernels, all)
	if err != nil {
		return nil, b.unreadable(err)
	}
	return built, nil
}

// initializedByCode names a needed variable that a static initializer refers to, if there is one.
func (u *uses) initializedByCode(needed []elf.Symbol) string {
	for _, symbol := range u.reach(func(s elf.Symbol) bool { return strings.HasPrefix(s.Name, "_GLOBAL__sub_I") }) {
		if u.isWritableVariable(symbol) && slices.Contains(needed, symbol) {
			return symbol.Name
		}
	}
	return ""
}

// leaveHostUnlinked keeps static initializers from running, and lets a symbol that no kernel needs stay undefined.
func (u *uses) leaveHostUnlinked(needed []elf.Symbol) {
	const excluded = 1 << 31 // SHF_EXCLUDE
	for i, section := range u.Sections {
		if section.Type == elf.SHT_INIT_ARRAY || section.Type == elf.SHT_FINI_ARRAY {
			flags := u.sectionField(elf.SectionIndex(i), unsafe.Offsetof(elf.Section64{}.Flags))
			u.ByteOrder.PutUint64(flags, uint64(section.Flags)|excluded)
		}
	}
	for i, symbol := range u.symbols {
		if symbol.Section == elf.SHN_UNDEF && !slices.Contains(needed, symbol) {
			u.symbolField(i, unsafe.Offsetof(elf.Sym64{}.Info))[0] = elf.ST_INFO(elf.STB_WEAK, elf.ST_TYPE(symbol.Info))
		}
	}
}
