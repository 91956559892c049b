package cuda

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"errors"
	"regexp"
	"slices"
	"strings"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/codescan"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/signature"
)

// contents is what the backend needs to know about code, and the driver does not say.
type contents struct {
	variables map[string]string // symbols by their C++ names
	written   []string          // the names of those that kernels may write
	writable  bool              // kernels may share state through the module
	prints    bool
	functions codescan.Code
}

// inspect reads a cubin, a fatbin or PTX. The driver takes code without its length, so this is also
// what keeps it from reading past the end of a truncated file.
func inspect(code []byte) (contents, error) {
	c := contents{variables: map[string]string{}}
	var err error
	switch {
	case bytes.HasPrefix(code, []byte(elf.ELFMAG)):
		err = c.readCubin(code)
	case bytes.HasPrefix(code, []byte(fatbinMagic)):
		err = c.readFatbin(code)
	default:
		err = c.readPTX(code)
	}
	if err != nil {
		return c, fault.New(fault.Compile, "the code is not valid PTX or a cubin (%v); make one with nvcc --ptx or nvcc --cubin", err)
	}
	return c, nil
}

const fatbinMagic = "\x50\xed\x55\xba"

var errTruncated = errors.New("it is cut short")

func (c *contents) readCubin(code []byte) error {
	// CUDA 12 puts its own version where package elf insists on ELF's.
	const versionOffset = 20
	standard := bytes.Clone(code)
	if len(standard) >= versionOffset+4 {
		binary.LittleEndian.PutUint32(standard[versionOffset:], uint32(elf.EV_CURRENT))
	}
	file, err := elf.NewFile(bytes.NewReader(standard))
	if err != nil {
		return err
	}
	if file.Machine != elf.EM_CUDA {
		return errors.New("it is not for a GPU")
	}
	beyond := func(offset, size uint64) bool { return offset > uint64(len(code)) || size > uint64(len(code))-offset }
	for _, section := range file.Sections {
		// NVIDIA's own section types include some that, like NOBITS, take no room in the file.
		if section.Type != elf.SHT_NOBITS && section.Type < elf.SHT_LOPROC && beyond(section.Offset, section.FileSize) {
			return errTruncated
		}
	}
	symbols, err := file.Symbols()
	if err != nil {
		return err
	}
	const flagsOffset = 48
	c.functions = codescan.Cubin(file, binary.LittleEndian.Uint32(code[flagsOffset:]))
	for _, symbol := range slices.Backward(symbols) {
		switch {
		case symbol.Section == elf.SHN_UNDEF:
			c.addImport(symbol.Name)
		case int(symbol.Section) < len(file.Sections) && elf.ST_TYPE(symbol.Info) != elf.STT_SECTION && symbol.Size > 0:
			section := file.Sections[symbol.Section].Name
			if global := strings.HasPrefix(section, ".nv.global"); global || strings.HasPrefix(section, ".nv.constant") {
				c.addVariable(symbol.Name, global)
			}
		}
	}
	return nil
}

// readFatbin assumes the worst, since the code inside is usually compressed.
func (c *contents) readFatbin(code []byte) error {
	const headerSize = 16
	if len(code) < headerSize || binary.LittleEndian.Uint64(code[8:]) > uint64(len(code)-headerSize) {
		return errTruncated
	}
	c.writable, c.prints = true, true
	if start := bytes.Index(code, []byte(elf.ELFMAG)); start >= 0 { // the builds for each GPU have the same kernels
		first, _ := inspect(code[start:])
		c.functions = first.functions
	}
	return nil
}

var (
	ptxComment  = regexp.MustCompile(`(?s)"[^"\n]*"|//[^\n]*|/\*.*?\*/`)
	ptxVariable = regexp.MustCompile(`(?:^|[\s;{}])\.(global|const)\b(?:\s*\.attribute\s*\([^)]*\)|\s*\.align\s+\w+|\s*\.\w+)+\s+([\w$%]+)`)
	ptxImport   = regexp.MustCompile(`\.extern\s+\.func\s*(?:\([^)]*\)\s*)?([\w$]+)`)
)

func (c *contents) readPTX(code []byte) error {
	text := ptxComment.ReplaceAllString(string(code), " ")
	if !strings.HasPrefix(strings.TrimSpace(text), ".version") {
		return errors.New("it does not begin with .version")
	}
	c.functions = codescan.PTX(text)
	// NVRTC makes a variable even of a constexpr, but no kernel writes one that only its own
	// declaration mentions.
	mentions := map[string]int{}
	for word := range strings.FieldsFuncSeq(text, func(r rune) bool { return strings.ContainsRune(" \t\r\n,;=+-()[]{}<", r) }) {
		mentions[word]++
	}
	for _, match := range ptxVariable.FindAllStringSubmatch(text, -1) {
		c.addVariable(match[2], match[1] == "global" && mentions[match[2]] != 1)
	}
	for _, match := range ptxImport.FindAllStringSubmatch(text, -1) {
		c.addImport(match[1])
	}
	return nil
}

func (c *contents) addImport(symbol string) {
	c.prints = c.prints || symbol == "vprintf"
}

// readOnlyData matches what the compiler and libcu++ put among the variables: string literals,
// the math library's tables, initializers and empty tag objects.
var readOnlyData = regexp.MustCompile(`^(\$str|__unnamed_|__cudart_|__const_|_ZT[VIS]|(cuda|thrust)::)`)

// addVariable takes any global variable that kernels can reach for writable, as compiled code does
// not mark the const ones.
func (c *contents) addVariable(symbol string, reachable bool) {
	name := signature.VariableName(symbol)
	if c.variables[name] != symbol { // the driver finds only one variable by a symbol
		name = driver.DistinctName(c.variables, name)
	}
	c.variables[name] = symbol
	if reachable && !readOnlyData.MatchString(name) {
		c.written, c.writable = append(c.written, name), true
	}
}
