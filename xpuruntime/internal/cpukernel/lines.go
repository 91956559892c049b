package cpukernel

import (
	"debug/dwarf"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// A sourceLine is a place in the source, as debug information names it.
type sourceLine struct {
	file string
	line int
}

// linesOf returns the user's lines that a trace passes through, innermost first.
func (c *checkedModule) linesOf(trace []uintptr) (lines []sourceLine) {
	debug, err := c.file.DWARF()
	if err != nil {
		return nil
	}
	for _, address := range trace {
		lines = append(lines, linesAt(debug, uint64(address-c.library.Address(0)-1))...)
	}
	own := slices.DeleteFunc(lines, func(l sourceLine) bool { return strings.Contains(l.file, builtinDir) || l.line == 0 })
	return slices.Compact(own)
}

// linesAt returns the line of an instruction, and then those of the calls that were inlined around it.
func linesAt(debug *dwarf.Data, pc uint64) (lines []sourceLine) {
	entries := debug.Reader()
	unit, err := entries.SeekPC(pc)
	if err != nil {
		return nil
	}
	table, err := debug.LineReader(unit)
	if err != nil || table == nil {
		return nil
	}
	// SeekPC would take the functions' sequences to be in order.
	var innermost sourceLine
	for row, previous := (dwarf.LineEntry{}), (dwarf.LineEntry{EndSequence: true}); table.Next(&row) == nil; previous = row {
		if !previous.EndSequence && previous.Address <= pc && pc < row.Address && previous.File != nil {
			innermost = sourceLine{previous.File.Name, previous.Line}
		}
	}
	for entry, _ := entries.Next(); entry != nil && entry.Tag != dwarf.TagCompileUnit; entry, _ = entries.Next() {
		if entry.Tag != dwarf.TagInlinedSubroutine {
			continue
		}
		ranges, _ := debug.Ranges(entry)
		file, _ := entry.Val(dwarf.AttrCallFile).(int64)
		line, _ := entry.Val(dwarf.AttrCallLine).(int64)
		inside := slices.ContainsFunc(ranges, func(r [2]uint64) bool { return r[0] <= pc && pc < r[1] })
		if files := table.Files(); inside && int(file) < len(files) && files[file] != nil {
			lines = append(lines, sourceLine{files[file].Name, int(line)})
		}
	}
	lines = append(lines, innermost)
	slices.Reverse(lines)
	return lines
}

// quote returns a line's place, as a compiler would give it, and its text if that can be had.
func (c *checkedModule) quote(l sourceLine) (place, text string) {
	name, code, found := filepath.Clean(l.file), "", false
	for i, u := range c.image.source.AllUnits() {
		if name == filepath.Clean(u.Path) || u.Path == "" && name == stringFile(i) {
			code, found = u.Code, true
		}
	}
	if !found {
		read, _ := os.ReadFile(name)
		code = string(read)
	}
	if all := strings.Split(code, "\n"); l.line <= len(all) {
		text = strings.ToValidUTF8(strings.TrimSpace(all[l.line-1]), "?")
	}
	return fmt.Sprintf("%s:%d", name, l.line), text
}
