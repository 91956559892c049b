package hostmem

import (
	"os"
	"runtime/debug"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
)

// HugePage is the size of a transparent huge page.
const HugePage = 2 << 20

var pageSize = os.Getpagesize()

// Pointer converts an address outside the Go heap.
func Pointer(address uintptr) unsafe.Pointer { return unsafe.Add(nil, address) }

// Bytes returns the size bytes at an address outside the Go heap.
func Bytes(address uintptr, size int) []byte { return unsafe.Slice((*byte)(Pointer(address)), size) }

// Address returns where memory starts.
func Address(memory []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(memory))) }

// Guard runs touch, and returns an error where a bad page would have killed the process.
func Guard(touch func()) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case interface{ Addr() uintptr }:
			err = fault.New(fault.Runtime, "the host array's memory at %#x cannot be accessed; "+
				"if it maps a file, check that the file was not truncated and that its disk is not full", cause.Addr())
		default:
			panic(cause)
		}
	}()
	touch()
	return nil
}

// Probe reads every page of memory under [Guard], for a caller that hands it to C next.
func Probe(memory []byte) error { return Guard(func() { sample(memory) }) }

// sample is not inlined, so that the compiler keeps the reads whose sum nobody wants.
//
//go:noinline
func sample(memory []byte) (sum byte) {
	for at := 0; at < len(memory); at += pageSize - int(Address(memory[at:]))&(pageSize-1) {
		sum += memory[at]
	}
	return sum
}

// Untouched guesses, from one page, whether memory has yet to be faulted in.
func Untouched(memory []byte) bool {
	pages := wholePages(memory[len(memory)/2:])
	if len(pages) == 0 {
		return false
	}
	var state byte
	_, _, errno := unix.Syscall(unix.SYS_MINCORE,
		uintptr(unsafe.Pointer(&pages[0])), uintptr(pageSize), uintptr(unsafe.Pointer(&state)))
	return errno == 0 && state&1 == 0
}

// AdviseHugePages asks for huge pages behind memory. The kernel is free to refuse.
func AdviseHugePages(memory []byte) { _ = unix.Madvise(wholePages(memory), unix.MADV_HUGEPAGE) }

// Populate faults in memory that is about to be written, in one call instead of one trap a page.
// Where the kernel cannot, the writes fault it in.
func Populate(memory []byte) { _ = unix.Madvise(wholePages(memory), unix.MADV_POPULATE_WRITE) }

func wholePages(memory []byte) []byte {
	skip := int(-Address(memory)) & (pageSize - 1)
	if skip >= len(memory) {
		return nil
	}
	return memory[skip:][:(len(memory)-skip)&^(pageSize-1)]
}
