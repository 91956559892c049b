package cpukernel

import (
	"debug/elf"
	"unsafe"

	"github.com/xpuruntime/xpuruntime/cgo/cpu"
)

// padSharedMemory leaves unused room around an object's __shared__ variables. They are thread-local,
// so an overrun would otherwise reach the built-in headers' state, or the heap around the module's data.
//
// Each has a section of its own, which takes no room in the file, and a linker keeps sections in order.
// So the first of a run of them grows at its start, and the last at its end. With apart, each is a run.
func padSharedMemory(object elfFile, dynamic map[string]bool, apart bool) {
	grow := func(field []byte, by uint64) { object.ByteOrder.PutUint64(field, object.ByteOrder.Uint64(field)+by) }
	const sizeAt, valueAt = unsafe.Offsetof(elf.Section64{}.Size), unsafe.Offsetof(elf.Sym64{}.Value)

	runStarts, runEnds := sharedRuns(object.File, object.symbols, dynamic, apart)
	for _, section := range runEnds {
		grow(object.sectionField(section, sizeAt), cpu.SharedPadding)
	}
	for _, section := range runStarts {
		padding := max(cpu.SharedPadding, object.Sections[section].Addralign)
		grow(object.sectionField(section, sizeAt), padding)
		for i, symbol := range object.symbols {
			if symbol.Section == section {
				grow(object.symbolField(i, valueAt), padding)
			}
		}
	}
}

// padVariables keeps an overrun of one variable from landing in the next. A section with contents cannot grow, so
// it is aligned instead.
func padVariables(object elfFile) {
	const gap = 4096
	for _, symbol := range object.symbols {
		if !object.isWritableVariable(symbol) {
			continue
		}
		if section := object.Sections[symbol.Section]; section.Type == elf.SHT_NOBITS {
			object.ByteOrder.PutUint64(object.sectionField(symbol.Section, unsafe.Offsetof(elf.Section64{}.Size)), section.Size+gap)
		} else {
			object.ByteOrder.PutUint64(object.sectionField(symbol.Section, unsafe.Offsetof(elf.Section64{}.Addralign)), max(section.Addralign, gap))
		}
	}
}

// sharedRuns returns the first and the last section of each run of __shared__ variables.
func sharedRuns(object *elf.File, symbols []elf.Symbol, dynamic map[string]bool, apart bool) (starts, ends []elf.SectionIndex) {
	shared := map[elf.SectionIndex]bool{}
	for _, symbol := range symbols {
		if isStaticShared(symbol, dynamic) && symbol.Size > 0 {
			shared[symbol.Section] = true
		}
	}
	inRun := false
	for i, section := range object.Sections {
		if section.Flags&elf.SHF_TLS == 0 || section.Type != elf.SHT_NOBITS {
			continue
		}
		index := elf.SectionIndex(i)
		if shared[index] && inRun && !apart {
			ends[len(ends)-1] = index
		} else if shared[index] {
			starts, ends = append(starts, index), append(ends, index)
		}
		inRun = shared[index]
	}
	return starts, ends
}
