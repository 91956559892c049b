package cpukernel

import (
	"bytes"
	"debug/elf"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unsafe"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/cpukernel/rewrite"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/signature"
)

// Each of these is followed by a kernel's position among the wanted names.
const (
	entryPrefix     = "__xr_entry_"
	boundsPrefix    = "__xr_bounds_"
	signaturePrefix = "__xr_signature_"
)

// builtinSymbol matches the variables of the built-in headers, and the compiler's guards.
var builtinSymbol = regexp.MustCompile(
	`__xr|^_ZGV|^_ZStL8__ioinit$|^(_ZL?\d)?(threadIdx|blockIdx|blockDim|gridDim)$|^(__tls_guard|__dso_handle|_DYNAMIC|_GLOBAL_OFFSET_TABLE_)$`)

var unsupportedSymbol = regexp.MustCompile(`__xr11unsupportedILj(\d+)E`)

// readImage gathers what Load needs from a compiled object and the library linked from it.
func readImage(uses *uses, libraryPath string, kernels []wanted, code rewrite.Result) (*image, error) {
	library, err := readELF(libraryPath)
	if err != nil {
		return nil, err
	}
	symbols := library.symbols
	built := &image{Object: library.data, Variables: map[string]variable{}, DynamicShared: code.DynamicShared}
	values := map[string]uint64{}
	for _, symbol := range slices.Backward(symbols) {
		values[symbol.Name] = symbol.Value
		if elf.ST_TYPE(symbol.Info) != elf.STT_OBJECT || builtinSymbol.MatchString(symbol.Name) {
			continue
		}
		isFunctionsStatic := strings.HasPrefix(symbol.Name, "_ZZ") && library.isWritableVariable(symbol)
		if name := signature.VariableName(symbol.Name); isFunctionsStatic || code.Variables[unqualified(name)] {
			built.Variables[driver.DistinctName(built.Variables, name)] = variable{symbol.Value, symbol.Size}
		}
	}
	built.Writable = uses.hasWritableState()
	built.TouchTLS, built.TLSAnchor = values["__xr_touch_tls"], values["__xr_tls_anchor"]
	for _, segment := range library.Progs {
		if segment.Type == elf.PT_TLS {
			built.TLSSize = segment.Memsz
		}
	}
	for i, chosen := range kernels {
		name, number := chosen.name, strconv.Itoa(i)
		kernel := kernelInfo{Name: name, ParamNames: chosen.paramNames, Entry: values[entryPrefix+number], MaxThreads: values[boundsPrefix+number]}
		probe := slices.IndexFunc(symbols, func(s elf.Symbol) bool { return strings.Contains(s.Name, signaturePrefix+number+"_") })
		if kernel.Entry == 0 || probe < 0 {
			return nil, fmt.Errorf("it has no symbol for kernel %s", name)
		}
		if kernel.Signature, err = signature.Decode(symbols[probe].Name); err != nil {
			return nil, err
		}
		for _, symbol := range uses.reachedFrom(entryPrefix + number) {
			kernel.Allocates = kernel.Allocates || symbol.Name == "malloc" || symbol.Name == "free"
			_, declared := built.Variables[signature.VariableName(symbol.Name)]
			kernel.UsesVariables = kernel.UsesVariables || declared || uses.isWritableVariable(symbol)
			kernel.Polls = kernel.Polls || strings.Contains(symbol.Name, "__xr8give_way")
			kernel.SynchronizesGrid = kernel.SynchronizesGrid || strings.Contains(symbol.Name, "__xr9sync_grid")
			if found := unsupportedSymbol.FindStringSubmatch(symbol.Name); found != nil && kernel.Unsupported == "" {
				id, _ := strconv.ParseUint(found[1], 10, 32)
				kernel.Unsupported = code.Unsupported[uint32(id)] + ", and kernel " + name + " needs it; use a CUDA device"
			}
			if isStaticShared(symbol, code.DynamicShared) {
				kernel.StaticShared += int(symbol.Size)
			}
		}
		built.Kernels = append(built.Kernels, kernel)
	}
	makeDataWritable(library.data, library.File)
	return built, nil
}

func isStaticShared(symbol elf.Symbol, dynamic map[string]bool) bool {
	if elf.ST_TYPE(symbol.Info) != elf.STT_TLS || builtinSymbol.MatchString(symbol.Name) {
		return false
	}
	for name := range dynamic {
		if symbol.Size == 8 && strings.Contains(symbol.Name, strconv.Itoa(len(name))+name) {
			return false // the reference that stands for an extern __shared__ array
		}
	}
	return true
}

// makeDataWritable lets the host write a const __device__ variable without a crash, as on a GPU.
func makeDataWritable(object []byte, library *elf.File) {
	const tableOffsetAt, entrySize, flagsAt = 32, 56, 4 // in ELF64
	table := library.ByteOrder.Uint64(object[tableOffsetAt:])
	for i, segment := range library.Progs {
		if segment.Type == elf.PT_LOAD && segment.Flags&elf.PF_X == 0 {
			library.ByteOrder.PutUint32(object[table+uint64(i*entrySize+flagsAt):], uint32(segment.Flags|elf.PF_W))
		}
	}
}

// uses tells which sections of an object refer to which.
type uses struct {
	elfFile
	refers map[elf.SectionIndex][]int // indices of symbols
}

func readUses(path string) (*uses, error) {
	object, err := readELF(path)
	if err != nil {
		return nil, err
	}
	u := &uses{object, map[elf.SectionIndex][]int{}}
	for _, section := range object.Sections {
		if section.Type != elf.SHT_RELA {
			continue
		}
		relocations, err := section.Data()
		if err != nil {
			return nil, err
		}
		from := elf.SectionIndex(section.Info)
		for relocation := range slices.Chunk(relocations, 24) {
			// Symbols leaves out the table's first entry.
			if symbol := int(elf.R_SYM64(object.ByteOrder.Uint64(relocation[8:]))); symbol > 0 && symbol <= len(u.symbols) {
				u.refers[from] = append(u.refers[from], symbol-1)
			}
		}
	}
	return u, nil
}

// reachedFrom returns the symbols that a function can reach.
func (u *uses) reachedFrom(function string) []elf.Symbol {
	return u.reach(func(s elf.Symbol) bool { return s.Name == function })
}

// reach returns the symbols, defined or not, that can be reached from the defined ones that are roots.
func (u *uses) reach(isRoot func(elf.Symbol) bool) []elf.Symbol {
	reached, undefined := map[elf.SectionIndex]bool{}, map[string]bool{}
	var visit func(elf.Symbol)
	visit = func(symbol elf.Symbol) {
		if symbol.Section == elf.SHN_UNDEF {
			undefined[symbol.Name] = true
		} else if !reached[symbol.Section] {
			reached[symbol.Section] = true
			for _, next := range u.refers[symbol.Section] {
				visit(u.symbols[next])
			}
		}
	}
	for _, symbol := range u.symbols {
		if symbol.Section != elf.SHN_UNDEF && isRoot(symbol) {
			visit(symbol)
		}
	}
	return slices.DeleteFunc(slices.Clone(u.symbols), func(s elf.Symbol) bool { return !reached[s.Section] && !undefined[s.Name] })
}

func (u *uses) hasWritableState() bool {
	return slices.ContainsFunc(u.symbols, func(symbol elf.Symbol) bool { return symbol.Name == "malloc" || u.isWritableVariable(symbol) })
}

func (f elfFile) isWritableVariable(symbol elf.Symbol) bool {
	if elf.ST_TYPE(symbol.Info) != elf.STT_OBJECT || int(symbol.Section) >= len(f.Sections) {
		return false
	}
	section := f.Sections[symbol.Section]
	return section.Flags&elf.SHF_WRITE != 0 && !strings.HasPrefix(section.Name, ".data.rel.ro") && !builtinSymbol.MatchString(symbol.Name)
}

// An elfFile is an object or a library, with its bytes, which may be edited.
type elfFile struct {
	*elf.File
	data    []byte
	symbols []elf.Symbol
}

func readELF(path string) (f elfFile, err error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return f, err
	}
	return parseELF(data)
}

func parseELF(data []byte) (f elfFile, err error) {
	f.data = data
	if f.File, err = elf.NewFile(bytes.NewReader(f.data)); err != nil {
		return f, err
	}
	if f.Class != elf.ELFCLASS64 {
		return f, errors.New("it is not 64-bit code")
	}
	f.symbols, err = f.Symbols()
	return f, err
}

// sectionField returns the file's bytes from a field of a section's header on.
func (f elfFile) sectionField(section elf.SectionIndex, offset uintptr) []byte {
	table := f.ByteOrder.Uint64(f.data[unsafe.Offsetof(elf.Header64{}.Shoff):])
	return f.data[uintptr(table)+uintptr(section)*unsafe.Sizeof(elf.Section64{})+offset:]
}

// symbolField does so for one of symbols, which leaves out the table's first entry.
func (f elfFile) symbolField(symbol int, offset uintptr) []byte {
	return f.data[uintptr(f.SectionByType(elf.SHT_SYMTAB).Offset)+uintptr(symbol+1)*unsafe.Sizeof(elf.Sym64{})+offset:]
}
