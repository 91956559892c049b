package bind

import (
	"context"
	"encoding/base64"

	xr "github.com/xpuruntime/xpuruntime/xpuruntime"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/kernel"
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

// unit is an xpuruntime.Unit in bytes, since neither a file nor its name need be UTF-8.
type unit struct{ Code, Path []byte }

// Compile starts a job that returns a module's id. source is an xpuruntime.Source in JSON.
func Compile(device int64, source string) int64 {
	d, request := devices.get(device), decode[struct {
		Code           string
		Units          []unit
		Names, Options []string
		Dir            []byte
	}](source)
	s := xr.Source{Code: request.Code, Names: request.Names, Options: request.Options, Dir: string(request.Dir)}
	for _, u := range request.Units {
		s.Units = append(s.Units, xr.Unit{Code: string(u.Code), Path: string(u.Path)})
	}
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

// ModuleVariables replies with the variables that a module's kernels may have written.
func ModuleVariables(module int64) int64 {
	return reply((*kernel.Module)(modules.get(module)).Variables(), nil)
}

// LoadAgain starts a job that returns the id of a module with the same code, and its initial variables.
func LoadAgain(module int64) int64 {
	m := (*kernel.Module)(modules.get(module))
	return startJob(false, func(ctx context.Context) int64 {
		again, err := m.Again(ctx)
		return modules.made((*xr.Module)(again), err)
	})
}

// KernelSignature replies with a kernel's parameter list.
func KernelSignature(kernel int64) int64 {
	return reply(kernels.get(kernel).Signature(), nil)
}

// DescribeModule replies with a module's kernels, and what its compiler said.
func DescribeModule(module int64) int64 {
	m := modules.get(module)
	return reply(struct {
		Names []string
		Log   string
		Warns bool
	}{m.Names(), m.Log(), m.HasWarnings()}, nil)
}

// ModulePTX replies with a module's PTX, or "".
func ModulePTX(module int64) int64 { return reply(modules.get(module).PTX(), nil) }

// ModuleCubin replies with a module's cubin in base64, or "".
func ModuleCubin(module int64) int64 {
	return reply(base64.StdEncoding.EncodeToString(modules.get(module).Cubin()), nil)
}

// KernelAttributes replies with what a kernel needs of its device.
func KernelAttributes(kernel int64) int64 { return reply(kernels.get(kernel).Attributes()) }

// KernelOccupancy replies with how many blocks of a kernel one multiprocessor holds.
func KernelOccupancy(id, x, y, z, sharedMemory int64) int64 {
	return reply((*kernel.Kernel)(kernels.get(id)).Occupancy(kernel.Dim3{X: int(x), Y: int(y), Z: int(z)}, int(sharedMemory)))
}

// SuggestBlock replies with the block size that fills a multiprocessor best.
func SuggestBlock(kernel, sharedMemory int64) int64 {
	return reply(kernels.get(kernel).SuggestBlock(int(sharedMemory)))
}

// KernelHandle replies with a kernel's CUfunction.
func KernelHandle(kernel int64) int64 { return reply(kernels.get(kernel).Handle()) }
