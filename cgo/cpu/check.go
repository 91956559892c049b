package cpu

/*
#cgo noescape xr_run_checked
#cgo nocallback xr_run_checked
#include "check.h"
*/
import "C"

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"unsafe"
)

// Poison is the word that memory holds until it is written.
const Poison uint32 = C.XR_POISON

// RangeFlags say what a checked kernel may do with a Range.
type RangeFlags int

// The flags, which check.h describes.
const (
	Writable    RangeFlags = C.XR_WRITABLE
	Indirect    RangeFlags = C.XR_INDIRECT
	Freed       RangeFlags = C.XR_FREED
	Untracked   RangeFlags = C.XR_UNTRACKED
	Shared      RangeFlags = C.XR_SHARED
	ThreadLocal RangeFlags = C.XR_THREAD_LOCAL
)

// What Finding.Range holds for memory that is none of the given ranges.
const (
	NoRange       = C.XR_NO_RANGE
	DynamicShared = C.XR_DYNAMIC_SHARED
	Heap          = C.XR_HEAP
)

// Range is memory that a checked kernel may reach.
type Range struct {
	Start, Size uintptr
	Flags       RangeFlags
	Slot        int // where the arguments hold its address, if the kernel can know it in no other way; else -1
}

// Cause is what the checker has found.
type Cause int

// The causes, which check.h describes.
const (
	Outside        Cause = C.XR_OUTSIDE
	Misaligned     Cause = C.XR_MISALIGNED
	Unwritten      Cause = C.XR_UNWRITTEN
	Race           Cause = C.XR_RACE
	ConstWrite     Cause = C.XR_CONST_WRITE
	Undefined      Cause = C.XR_UNDEFINED
	NeverArrives   Cause = C.XR_NEVER_ARRIVES
	WaitsElsewhere Cause = C.XR_WAITS_ELSEWHERE
	NotInMask      Cause = C.XR_NOT_IN_MASK
	SourceReturned Cause = C.XR_SOURCE_RETURNED
	GridLeft       Cause = C.XR_GRID_LEFT
	BadFree        Cause = C.XR_BAD_FREE
)

// Act is what one thread did.
type Act struct {
	Trace         []uintptr // return addresses, innermost first
	Block, Thread uint64    // x fastest
	Write, Atomic bool
	BlockScope    bool
}

// Finding is a fault of a kernel.
type Finding struct {
	Cause                 Cause
	Act, Other            Act
	Address, Size         uintptr // the second is an alignment or a mask where the cause is one
	Range                 int     // an index of those given
	RangeStart, RangeSize uintptr
	Detail                string
}

// Check is what a checked launch needs beyond a plain one's.
type Check struct {
	Ranges         []Range
	Code, CodeSize uintptr // the kernel's library
	Repeatable     bool    // nothing else sees its memory meanwhile, and it takes none from malloc
}

// RunChecked is Run for a checked build whose hooks are set. With the status Found it returns the finding.
func (k *Kernel) RunChecked(grid, block [3]uint32, sharedMemory uint32, args []byte, cooperative bool, check Check) (Status, string, Finding) {
	ranges := make([]C.struct_xr_range, len(check.Ranges))
	for i, r := range check.Ranges {
		ranges[i] = C.struct_xr_range{
			start: C.uintptr_t(r.Start), size: C.uintptr_t(r.Size), flags: C.int(r.Flags), id: C.int(i), slot: C.int(r.Slot),
		}
	}
	request := C.struct_xr_check_request{
		code: C.uintptr_t(check.Code), code_size: C.uintptr_t(check.CodeSize),
		range_count: C.uint(len(ranges)), repeatable: C.bool(check.Repeatable),
	}
	var f C.struct_xr_finding
	var message [C.XR_MESSAGE_SIZE]C.char
	status := C.xr_run_checked(&k.c, launchOf(grid, block, sharedMemory, args, 1, cooperative),
		unsafe.Pointer(unsafe.SliceData(args)), request, unsafe.SliceData(ranges), &f, &message[0])
	return Status(status), C.GoString(&message[0]), Finding{
		Cause: Cause(f.cause), Act: actOf(f.act), Other: actOf(f.other), Address: uintptr(f.address), Size: uintptr(f.size),
		Range: int(f._range.id), RangeStart: uintptr(f._range.start), RangeSize: uintptr(f._range.size), Detail: C.GoString(&f.detail[0]),
	}
}

func actOf(c C.struct_xr_act) Act {
	act := Act{
		Block: uint64(c.block), Thread: uint64(c.thread),
		Write: c.how&C.XR_WRITE != 0, Atomic: c.how&C.XR_UPDATE != 0, BlockScope: c.how&C.XR_BLOCK_SCOPE != 0,
	}
	for _, address := range c.trace {
		if address != 0 {
			act.Trace = append(act.Trace, uintptr(address))
		}
	}
	return act
}

// HookTable is the symbol through which a checked build calls the checker.
const HookTable = "__xr_hook_table"

var hooks = sync.OnceValue(func() (list []C.struct_xr_hook) {
	for hook := C.xr_hooks(); hook.name != nil; hook = (*C.struct_xr_hook)(unsafe.Add(unsafe.Pointer(hook), unsafe.Sizeof(*hook))) {
		list = append(list, *hook)
	}
	return slices.Clip(list)
})

// HookAssembly returns the source to link a checked build with. It defines each hook as a jump through HookTable.
func HookAssembly() string {
	var text strings.Builder
	for i, hook := range hooks() {
		fmt.Fprintf(&text, ".globl %s\n.hidden %[1]s\n%[1]s: jmp *%s+%d(%%rip)\n", C.GoString(hook.name), HookTable, 8*i)
	}
	return text.String() + fmt.Sprintf(".local %s\n.comm %[1]s,%d,8\n", HookTable, 8*len(hooks()))
}

// SetHooks fills in the HookTable that has the given value in the library's symbol table.
func (l *Library) SetHooks(table uint64) {
	slots := unsafe.Slice((*uintptr)(pointer(l.Address(table))), len(hooks()))
	for i, hook := range hooks() {
		slots[i] = uintptr(hook.function)
	}
}
