package conformance

import (
	"errors"
	"testing"

	xr "github.com/xpuruntime/xpuruntime/xpuruntime"
)

func TestACheckedOverrunFailsItsLaunchOrReplayAndTheDeviceGoesOn(t *testing.T) {
	onEachDevice(t, func(f *fixture) {
		put := must(f.compile("__global__ void put(int* cells, int i) { cells[i] = 7; }", "put").Kernel("put"))
		defer xr.CheckKernels(true)()
		x := f.ints(1, 2)
		err := f.stream.Launch(put, oneThread, x, 2)
		f.wantError(err, xr.ErrKernel, "kernel put writes cells[2], but cells has 2 items")
		found, _ := errors.AsType[*xr.Error](err)
		want(f, "the kind", found.Name, "out_of_bounds")

		graph := f.capture(xr.GraphConfig{}, func(*xr.GraphCapture) { check(f.stream.Launch(put, oneThread, x, -1)) })
		f.wantError(graph.Replay(nil), xr.ErrKernel, "cells[-1]")

		check(f.stream.Launch(put, oneThread, x, 1))
		f.wantInts(x, 1, 7)
	})
}
