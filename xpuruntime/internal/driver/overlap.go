package driver

import (
	"context"
	"encoding/binary"
)

// A Variant is a build of a kernel that may be launched before the kernel ahead of it has finished. It
// touches no memory until that one has, so the results are the same.
type Variant uint8

// The variants.
const (
	// Waiting only waits. Stream.Launch overlaps it with the stream's last kernel.
	Waiting Variant = iota
	// Releasing is for graphs. Once it has waited, it lets the nodes with a Programmatic edge from it be
	// launched, whose blocks then take up room on the device.
	Releasing
	// Guarded is for graphs. Once it has waited, it ends if an int32, its guard, is 0. See WithGuard.
	Guarded

	Variants = iota
)

// Overlappable is a Function that may have variants.
type Overlappable interface {
	// Variants reports whether it has. With singlePass, they are slower than the function itself where
	// each thread loops over many items. It does not touch the device.
	Variants() (exist, singlePass bool)

	// CompileVariant builds one, or finds it in the kernel cache. It does not touch the device.
	CompileVariant(ctx context.Context, v Variant) (Image, error)

	// LoadVariant is Compiler.Load for that image. The variant takes every launch that the function takes,
	// is Overlappable only for the sake of ResidentBlocks, and is unloaded with the function's module.
	LoadVariant(image Image) (Function, error)

	// ResidentBlocks returns how many blocks of a launch the device can run at once, or 0 if it cannot tell.
	ResidentBlocks(threads, sharedMemory int) int
}

// A Latcher is a Device whose functions have Guarded variants.
type Latcher interface {
	// LoadLatch is Compiler.Load for a kernel that waits as a Variant does, and then copies the int32 at its
	// first argument to its guard. It also returns some words of device memory to serve as guards.
	LoadLatch() (latch Function, guards []uintptr, err error)
}

const guardSize = 8

// MaxGuardedArgs is the most bytes of arguments that leave room for a guard on every driver.
const MaxGuardedArgs = 4096 - guardSize

// GuardOffset returns where a guard's address follows so many bytes of arguments.
func GuardOffset(size int) int { return (size + guardSize - 1) / guardSize * guardSize }

// WithGuard returns the arguments of a Guarded variant: a copy of the kernel's own, and the guard's address.
func WithGuard(args []byte, guard uintptr) []byte {
	padded := make([]byte, GuardOffset(len(args)), GuardOffset(len(args))+guardSize)
	copy(padded, args)
	return binary.NativeEndian.AppendUint64(padded, uint64(guard))
}
