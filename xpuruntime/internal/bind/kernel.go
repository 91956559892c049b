package bind

import (
	"context"

	xr "github.com/xpuruntime/xpuruntime/xpuruntime"
)

// Python sends no more of an argument than it takes to be past these.
//
//bind:shared
const (
	//lint:ignore U1000 only C reads these
	maxSourceBytes = xr.MaxSourceBytes
	maxBinaryBytes = xr.MaxBinaryBytes
	maxKernels     = xr.MaxKernels
	maxTextBytes   = xr.MaxTextBytes
)

// Compile starts a job that returns a module's id. source is an xpuruntime.Source in JSON.
func Compile(device int64, source string) int64 {
	d, s := devices.get(device), decode[xr.Source](source)
	return startJob(false, func(ctx context.Context) int64 { return modules.made(d.Compile(ctx, s)) })
}

// Load starts a job that returns the id of a module made from PTX or a cubin.
// image is JSON with the binary, in base64, and a kernel's name and signature.
func Load(device int64, image string) int64 {
	d, i := devices.get(device), decode[struct {
		Binary          []byte
		Name, Signature string
	}](image)
	return startJob(false, func(context.Context) int64 { return modules.made(d.Load(i.Binary, i.Name, i.Signature)) })
}

// FindKernel returns the id of a module's kernel.
func FindKernel(module int64, name string) int64 {
	return kernels.made(modules.get(module).Kernel(name))
}

// FindSymbol returns the id of a buffer over a module's variable on a device.
func FindSymbol(module int64, name string, device int64) int64 {
	return buffers.made(modules.get(module).Symbol(name, devices.get(device)))
}

// KernelSignature replies with a kernel's parameter list.
func KernelSignature(kernel int64) int64 {
	return reply(kernels.get(kernel).Signature(), nil)
}
