package bind

import (
	"context"

	xr "github.com/xpuruntime/xpuruntime/xpuruntime"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/kernelcheck"
)

// CheckKernels returns the id of a scope in which kernels are checked, or are not.
//
//bind:acquire
func CheckKernels(enabled bool) int64 {
	return scopes.add(new(xr.CheckKernels(enabled)))
}

// OverdueFinding fails with what was found in checked work that ended after its call had returned.
func OverdueFinding() int64 {
	return statusOf(kernelcheck.Overdue())
}

// judged is queued for work that may have a verdict, which is a job to wait for.
func judged(s *xr.Stream, v *kernelcheck.Verdict, err error) int64 {
	if v == nil {
		return queued(s, err)
	}
	return startJob(false, func(ctx context.Context) int64 { return statusOf(v.Await(ctx)) })
}
