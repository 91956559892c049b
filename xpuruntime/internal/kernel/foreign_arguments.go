package kernel

import (
	"encoding/binary"
	"hash/maphash"
	"maps"
	"slices"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/memory"
)

// ForeignArguments is what xpuruntime.ForeignArguments stands for.
type ForeignArguments struct {
	// Pointers are the addresses that an argument starts with, and Embedded those further inside a
	// struct, where they may also be stale padding.
	Pointers, Embedded []uintptr
	// Digest stands for the other numbers.
	Digest uint64
	// Unreadable says that the driver does not tell.
	Unreadable bool
}

var digestSeed = maphash.MakeSeed()

// SortArguments tells the addresses from the numbers in the arguments of another library's kernels.
func SortArguments(arguments [][]byte, alloc driver.Interop) ForeignArguments {
	const wordSize = 8
	pointers, embedded := map[uintptr]bool{}, map[uintptr]bool{}
	var digest maphash.Hash
	digest.SetSeed(digestSeed)
	for _, argument := range arguments {
		isNumber := len(argument) <= wordSize
		for at := 0; at+wordSize <= len(argument); at += wordSize {
			word := uintptr(binary.NativeEndian.Uint64(argument[at:]))
			if !memory.MayBeAddress(uint64(word)) {
				continue
			}
			if _, _, err := alloc.Locate(word); err != nil {
				continue
			}
			if isNumber = false; at == 0 {
				pointers[word] = true
			} else {
				embedded[word] = true
			}
		}
		if isNumber {
			digest.Write(argument)
		}
	}
	return ForeignArguments{
		Pointers: slices.Sorted(maps.Keys(pointers)), Embedded: slices.Sorted(maps.Keys(embedded)), Digest: digest.Sum64(),
	}
}
