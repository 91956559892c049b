package codescan

import (
	"debug/elf"
	"encoding/binary"
	"strings"
)

// Cubin reads machine code for compute capabilities 7.0 to 12.x. NVIDIA does not document its encoding,
// so the tests hold these numbers against what the compiler makes for each. flags is the ELF header's.
func Cubin(file *elf.File, flags uint32) Code {
	architecture := int(flags & 0xff)
	if file.ABIVersion >= 8 {
		architecture = int(flags >> 8 & 0xff)
	}
	workspace := workspaceOffset(architecture)
	symbols, err := file.Symbols()
	if workspace == 0 || err != nil {
		return nil
	}
	code := Code{}
	for _, section := range file.Sections {
		if symbol, ok := strings.CutPrefix(section.Name, ".text."); ok {
			instructions, _ := section.Data()
			code[symbol] = function{evidence: readInstructions(instructions, workspace) | storesTensors}
		}
	}
	// A function that is not part of its caller's section is reached through a relocation.
	for _, section := range file.Sections {
		_, symbol, _ := strings.Cut(section.Name, ".text.")
		f, known := code[symbol]
		size := map[elf.SectionType]int{elf.SHT_REL: 16, elf.SHT_RELA: 24}[section.Type]
		if !known || size == 0 {
			continue
		}
		for entries, _ := section.Data(); len(entries) >= size; entries = entries[size:] {
			if index := int(elf.R_SYM64(binary.LittleEndian.Uint64(entries[8:]))); 0 < index && index <= len(symbols) {
				f.mentions = append(f.mentions, symbols[index-1].Name)
			}
		}
		code[symbol] = f
	}
	return code
}

// workspaceOffset returns where %envreg1 lies in the driver's constant bank, or 0.
func workspaceOffset(architecture int) uint64 {
	switch architecture / 10 {
	case 7, 8:
		return 0x8c
	case 9:
		return 0x44
	case 10, 11, 12:
		return 0x254
	}
	return 0
}

// An instruction's first 12 bits are its operation, whose top three say where its operands come from.
const (
	instructionSize = 16

	opTrap                        = 0x15c
	opAtomic, opGlobalAtomic      = 0x18a, 0x1a8
	opUniformConstant             = 0x7ac // from compute capability 10.0
	thirdConstant, secondConstant = 3, 5
)

func readInstructions(instructions []byte, workspace uint64) (found evidence) {
	for ; len(instructions) >= instructionSize; instructions = instructions[instructionSize:] {
		word := binary.LittleEndian.Uint64(instructions)
		constant := uint64(0) // the bank, above 16 bits of offset
		switch form := word >> 9 & 7; {
		case word&0x1ff == opTrap:
			found |= traps
		case word&0x1ff == opAtomic, word&0x1ff == opGlobalAtomic:
			found |= hasAtomic
		case word&0xfff == opUniformConstant:
			constant = word >> 37 & (1<<22 - 1)
		case form == thirdConstant, form == secondConstant:
			constant = word >> 38 & (1<<21 - 1)
		}
		if constant == workspace {
			found |= readsWorkspace
		}
	}
	return found
}
