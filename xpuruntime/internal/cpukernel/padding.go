package cpukernel

import (
	"debug/elf"
	"errors"
	"os"
	"unsafe"

	"github.com/xpuruntime/xpuruntime/cgo/cpu"
)

// padSharedMemory leaves unused room around an object's __shared__ variables. They are thread-local,
// so an overrun would otherwise reach the built-in headers' state, or the heap around the module's data.
//
// Each has a section of its own, which takes no room in the file, and a linker keeps sections in order.
// So the first of a run of them grows at its start, and the last at its end.
func padSharedMemory(objectPath string, dynamic map[string]bool) error {
	object, err := readELF(objectPath)
	if err != nil {
		return err
	}
	if object.Class != elf.ELFCLASS64 {
		return errors.New("it is not 64-bit code")
	}
	data, symbols, order := object.data, object.symbols, object.ByteOrder
	grow := func(field, by uint64) { order.PutUint64(data[field:], order.Uint64(data[field:])+by) }
	sectionTable := order.Uint64(data[unsafe.Offsetof(elf.Header64{}.Shoff):])
	growSection := func(index elf.SectionIndex, by uint64) {
		grow(sectionTable+uint64(uintptr(index)*unsafe.Sizeof(elf.Section64{})+unsafe.Offsetof(elf.Section64{}.Size)), by)
	}

	runStarts, runEnds := sharedRuns(object.File, symbols, dynamic)
	for _, section := range runEnds {
		growSection(section, cpu.SharedPadding)
	}
	symbolTable := object.SectionByType(elf.SHT_SYMTAB).Offset
	for _, section := range runStarts {
		padding := max(cpu.SharedPadding, object.Sections[section].Addralign)
		growSection(section, padding)
		for i, symbol := range symbols {
			if symbol.Section == section {
				// Symbols leaves out the table's first entry.
				grow(symbolTable+uint64(uintptr(i+1)*unsafe.Sizeof(elf.Sym64{})+unsafe.Offsetof(elf.Sym64{}.Value)), padding)
			}
		}
	}
	return os.WriteFile(objectPath, data, 0o600)
}

// sharedRuns returns the first and the last section of each run of __shared__ variables.
func sharedRuns(object *elf.File, symbols []elf.Symbol, dynamic map[string]bool) (starts, ends []elf.SectionIndex) {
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
		if shared[index] && inRun {
			ends[len(ends)-1] = index
		} else if shared[index] {
			starts, ends = append(starts, index), append(ends, index)
		}
		inRun = shared[index]
	}
	return starts, ends
}
