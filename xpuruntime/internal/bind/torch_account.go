package bind

import (
	xr "github.com/xpuruntime/xpuruntime/xpuruntime"
)

// torchAccount returns PyTorch's account on a device, or nil, so that a question opens no device.
func torchAccount(index int64) *xr.Account {
	if m := externalAllocators[byte(index)].Load(); m != nil {
		return m.torch
	}
	return nil
}

// TorchStats replies with the figures of PyTorch's account on a device.
func TorchStats(index int64) int64 {
	if a := torchAccount(index); a != nil {
		return reply(a.Stats(), nil)
	}
	return reply(xr.AccountStats{}, nil)
}

// TorchBlocks replies with the blocks that PyTorch holds on a device, or null.
func TorchBlocks(index int64) int64 {
	if a := torchAccount(index); a != nil {
		return reply(a.Loans(), nil)
	}
	return reply([]xr.LoanInfo(nil), nil)
}

// ResetTorchPeak starts the peaks of PyTorch's account again.
func ResetTorchPeak(index int64) {
	if a := torchAccount(index); a != nil {
		a.ResetPeak()
	}
}

// ResetTorchTotals starts the sums of PyTorch's account again.
func ResetTorchTotals(index int64) {
	if a := torchAccount(index); a != nil {
		a.ResetTotals()
	}
}

// SetTorchCap bounds what PyTorch may hold of a device.
func SetTorchCap(index, bytes int64) int64 {
	return statusOf(allocatorOf(index).torch.SetCap(bytes))
}

// TorchRoom returns the most that PyTorch could allocate at once.
//
//bind:entry
func TorchRoom(index int64) int64 {
	return number(allocatorOf(index).torch.Room())
}

// ReallocateForTorch allocates again the blocks of a graph's pool at a JSON list of addresses.
func ReallocateForTorch(index, high, low int64, addresses string) int64 {
	return statusOf(allocatorOf(index).LendAgain(xr.ForeignPoolID{uint64(high), uint64(low)}, decode[[]uintptr](addresses)))
}
