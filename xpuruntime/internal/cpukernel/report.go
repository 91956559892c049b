package cpukernel

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/xpuruntime/xpuruntime/cgo/cpu"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
)

// A report puts the finding of one checked launch into words.
type report struct {
	launch *driver.Launch
	kernel *kernelInfo
	module *checkedModule
	views  []driver.View
	ranges []cpu.Range // the views, the module's own, and then any others
}

func (r *report) explain(f cpu.Finding) error {
	var kind, headline, remedy string
	acts := r.describe(noun(f.Act), f.Act)
	switch m := r.memoryOf(f); f.Cause {
	case cpu.Outside:
		kind = fault.OutOfBounds
		headline, remedy = r.overrun(f, m)
	case cpu.BadFree:
		kind, acts = fault.OutOfBounds, r.describe("call", f.Act)
		headline = fmt.Sprintf("frees the address %#x, which no checked kernel has from malloc", f.Address)
		remedy = "Free each block once, and check the launch that allocates it too."
	case cpu.Misaligned:
		kind, acts = fault.Misaligned, r.describe("access", f.Act)
		headline = fmt.Sprintf("accesses byte %d of %s, which has %d, as a type that must be aligned to %d bytes", m.offset, m.name, m.size, f.Size)
		remedy = "A GPU faults there. Align the offset, or use a narrower type."
	case cpu.Unwritten:
		kind, headline = fault.Uninitialized, fmt.Sprintf("reads %s, which nothing has written (%s)", m.items(f.Size), m.extent())
		if remedy = "Write it first, or make the buffer with zeros."; m.shared {
			remedy = "Shared memory begins each block with no value. Write it first."
		}
	case cpu.Race:
		kind, headline = fault.DataRace, fmt.Sprintf("has a race on %s (%s)", m.items(f.Size), m.extent())
		acts, remedy = r.describe(noun(f.Other), f.Other)+acts, raceRemedy(f.Act, f.Other)
	case cpu.ConstWrite:
		kind, headline = fault.ConstWrite, fmt.Sprintf("writes %s, which it was given only to read (%s)", m.items(f.Size), m.extent())
		remedy = "Other streams are ordered by that promise. Drop the parameter's const, or list the buffer in " + fault.Spell("Writes.", "writes.")
	case cpu.Undefined:
		kind, headline, acts = fault.Undefined, f.Detail, r.describe("operation", f.Act)
		remedy = "C++ leaves that undefined, and a GPU gives another result than a CPU. Test the operand first, or use a wider type or an intrinsic."
	default:
		kind = fault.Barrier
		headline, acts, remedy = r.barrier(f)
	}
	return fault.Finding(kind, "kernel %s %s\n%s%s", r.kernel.Name, headline, acts, remedy)
}

func (r *report) overrun(f cpu.Finding, m memory) (headline, remedy string) {
	verb := "reads"
	if f.Act.Write || f.Act.Atomic {
		verb = "writes"
	}
	switch {
	case f.Range >= 0 && r.ranges[f.Range].Flags&cpu.Freed != 0:
		return fmt.Sprintf("%s byte %d of a buffer of %d bytes that has been freed", verb, m.offset, m.size),
			"An address keeps no buffer alive. Keep the buffer until the launch, and list it in " + fault.Spell("Reads or Writes.", "reads or writes.")
	case f.Range == cpu.DynamicShared:
		return fmt.Sprintf("%s %s, but the launch has %d bytes of it", verb, m.items(f.Size), m.size),
			"Guard the index, or raise " + fault.Spell("SharedMemory", "shared_mem") + ", which counts bytes."
	case f.Range != cpu.NoRange:
		return fmt.Sprintf("%s %s, but %s", verb, m.items(f.Size), m.extent()), "Guard the index, or make the array larger."
	case f.Address < 1<<24:
		return fmt.Sprintf("%s byte %d from a null pointer", verb, f.Address), "Pass a buffer, or test the pointer."
	}
	return fmt.Sprintf("%s the address %#x, far from all memory that the launch was given", verb, f.Address),
		"Look at the index. If the pointer comes from memory, list its buffer in " + fault.Spell("Reads or Writes.", "reads or writes.")
}

func raceRemedy(a, b cpu.Act) string {
	switch {
	case a.Block != b.Block && (a.BlockScope || b.BlockScope):
		return "An atomic of block scope is not atomic for other blocks. Use one of the device's scope."
	case a.Block != b.Block:
		return "Nothing orders the two blocks. Use atomics, two launches, or __threadfence() and then an atomic flag."
	case a.Thread/32 == b.Thread/32:
		return "Nothing orders the two threads. Put __syncthreads() between the accesses, or __syncwarp() if only one warp shares it, or use atomics."
	}
	return "Nothing orders the two threads. Put __syncthreads() between the accesses, or use atomics."
}

func (r *report) barrier(f cpu.Finding) (headline, acts, remedy string) {
	acts, other := r.describe("wait", f.Act), spellIndex(f.Other.Thread, r.launch.Block)
	switch f.Cause {
	case cpu.NeverArrives:
		return "has a barrier that thread " + other + " never reaches, since it has returned", acts,
			"Let every thread of the block reach the barrier, and guard only the work around it."
	case cpu.NotInMask:
		return fmt.Sprintf("calls a warp function in lane %d, which its mask 0x%08x leaves out", f.Act.Thread%32, f.Size), acts,
			"The mask must name exactly the lanes that make the call."
	case cpu.SourceReturned:
		return "shuffles from thread " + other + ", which its mask names but which has returned", acts,
			"Keep all the lanes of the mask alive, with a neutral value for those that have no work."
	case cpu.GridLeft:
		return "synchronizes its grid, but block " + spellIndex(f.Other.Block, r.launch.Grid) + " has returned", acts,
			"Let every block reach the grid's barrier."
	}
	return "has threads that wait for one another at different barriers", acts + r.describe("wait", f.Other),
		"Move the barrier out of the branch, or let a warp function's mask name only the lanes that take it."
}

func noun(a cpu.Act) string {
	switch {
	case a.Atomic:
		return "atomic"
	case a.Write:
		return "write"
	}
	return "read"
}

// describe gives an act's thread, its line, and the lines that called that.
func (r *report) describe(what string, a cpu.Act) string {
	text := fmt.Sprintf("  %s in block %s, thread %s", what, spellIndex(a.Block, r.launch.Grid), spellIndex(a.Thread, r.launch.Block))
	lead := ", at "
	for _, line := range r.module.linesOf(a.Trace) {
		place, source := r.module.quote(line)
		text += lead + place + "\n      " + source
		lead = "\n    called from "
	}
	return text + "\n"
}

func spellIndex(rank uint64, size [3]uint32) string {
	x, y := uint64(size[0]), uint64(size[1])
	return fmt.Sprintf("(%d, %d, %d)", rank%x, rank/x%y, rank/x/y)
}

// memory is the array that a finding concerns, and the place in it.
type memory struct {
	name         string
	offset, size int
	item         int // in bytes, or 0 if it is counted in bytes
	shared       bool
}

func (r *report) memoryOf(f cpu.Finding) memory {
	m := memory{name: "a buffer reached by its address", offset: int(f.Address - f.RangeStart), size: int(f.RangeSize)}
	switch own := f.Range - len(r.views); {
	case f.Range == cpu.DynamicShared:
		m.name, m.shared = "dynamic shared memory", true
	case f.Range == cpu.Heap:
		m.name = "a block from malloc"
	case f.Range < 0 || own >= len(r.module.names):
	case own >= 0:
		// Its type is not known, so the access's stands in.
		m.name, m.item, m.shared = r.module.names[own], int(f.Size), r.ranges[f.Range].Flags&cpu.Shared != 0
	case r.views[f.Range].Param >= 0:
		param := r.views[f.Range].Param
		m.name, m.item = r.kernel.Signature.ParamName(r.kernel.ParamNames, param), r.kernel.Signature.Params[param].Size
	}
	if m.item > 0 && m.size%m.item != 0 || strings.Contains(m.name, " ") && f.Range >= len(r.views) {
		m.item = 0
	}
	return m
}

// items names what an access of so many bytes touches.
func (m memory) items(bytes uintptr) string {
	last := m.offset + int(bytes) - 1
	if m.item == 0 {
		return fmt.Sprintf("bytes %d to %d of %s", m.offset, last, m.name)
	}
	index := func(offset int) string {
		if offset < 0 {
			offset -= m.item - 1
		}
		return fmt.Sprintf("%s[%d]", m.name, offset/m.item)
	}
	if index(m.offset) == index(last) {
		return index(last)
	}
	return index(m.offset) + " to " + index(last)
}

func (m memory) extent() string {
	if m.item == 0 {
		return fmt.Sprintf("it has %d bytes", m.size)
	}
	name := m.name
	if m.shared {
		name = "__shared__ " + name
	}
	return fmt.Sprintf("%s has %d items of %d bytes", name, m.size/m.item, m.item)
}

// A name ends a mangled variable, but for its namespace's end and a number among those of its function.
var mangledEnd = regexp.MustCompile(`(E|_\d|__\d+_)?(\.\d+)?$`)

// spellVariable returns the unqualified name of a variable's symbol.
func spellVariable(symbol string) string {
	if !strings.HasPrefix(symbol, "_Z") {
		return symbol
	}
	for _, stem := range []string{symbol, mangledEnd.ReplaceAllString(symbol, "")} {
		for length := 1; length < len(stem); length++ {
			before, name := stem[:len(stem)-length], stem[len(stem)-length:]
			if strings.HasSuffix(before, strconv.Itoa(length)) && name[0] > '9' {
				return name
			}
		}
	}
	return symbol
}
