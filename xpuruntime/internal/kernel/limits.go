package kernel

import (
	"cmp"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/dtype"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/signature"
)

// The limits on code. Past them a call fails with [ErrValue] before any compiler or driver sees it.
const (
	MaxSourceBytes = 64 << 20
	MaxBinaryBytes = 256 << 20 // of PTX or a cubin
	MaxKernels     = 4096      // in one module
	MaxUnits       = 1024      // linked into one module
	MaxOptions     = 1024
	MaxTextBytes   = 64 << 10 // of one kernel name, option or signature
)

func checkBytes(what string, size, limit int, remedy string) error {
	if size > limit {
		return fault.New(fault.Value, "%s is longer than the limit of %s; %s", what, dtype.FormatBytes(limit), remedy)
	}
	return nil
}

func checkNameBytes(name string) error {
	return checkBytes("a kernel's name", len(name), MaxTextBytes, "shorten it with a type alias")
}

func checkSource(source driver.Source) error {
	switch {
	case len(source.Names) > MaxKernels:
		return fault.New(fault.Value, "more than the limit of %d kernels are named; make several modules", MaxKernels)
	case len(source.Units) > MaxUnits:
		return fault.New(fault.Value, "there are more than the limit of %d sources; make several modules", MaxUnits)
	case len(source.Options) > MaxOptions:
		return fault.New(fault.Value, "there are more than the limit of %d options; move macros into the source", MaxOptions)
	}
	size := len(source.Code)
	for _, unit := range source.Units {
		size += len(unit.Code)
	}
	err := checkBytes("the source", size, MaxSourceBytes, "make several modules")
	for _, option := range source.Options {
		err = cmp.Or(err, checkBytes("an option", len(option), MaxTextBytes, "move it into the source"))
	}
	for _, name := range source.Names {
		err = cmp.Or(err, checkNameBytes(name))
	}
	if err != nil {
		return err
	}
	return source.Check()
}

// checkBinary returns the parsed parameters.
func checkBinary(binary []byte, name, parameters string) (signature.Signature, error) {
	err := cmp.Or(checkBytes("the PTX or cubin", len(binary), MaxBinaryBytes, "split it"),
		checkBytes("the signature", len(parameters), MaxTextBytes, "leave out the parameters' names"), checkNameBytes(name))
	if err == nil {
		err = signature.CheckName(name)
	}
	if err != nil {
		return signature.Signature{}, err
	}
	return signature.Parse(parameters)
}

// checkParameters holds every backend to what CUDA can pass to a kernel.
func checkParameters(names []string, signatures []signature.Signature) error {
	for i, s := range signatures {
		if s.Size > signature.MaxPackedSize {
			return fault.New(fault.Compile, "the parameters of %s take %d bytes, and the limit is %d; pass large ones in a buffer",
				names[i], s.Size, signature.MaxPackedSize)
		}
	}
	return nil
}
