package cuda

import (
	cu "github.com/xpuruntime/xpuruntime/cgo/cuda"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
)

type foreignGraph struct {
	context cu.Context
	capture uint64
	*cu.Watch
}

func (d *device) WatchGraph(s driver.Stream) (driver.ForeignGraph, error) {
	handle := cu.Stream(s.Handle())
	var watch *cu.Watch
	template, status := d.context().Captured(handle)
	if status == cu.OK {
		watch, status = d.context().WatchTemplate(template)
	}
	if status != cu.OK {
		return nil, check(status, "joining another library's capture")
	}
	return &foreignGraph{d.context(), d.context().CaptureID(handle), watch}, nil
}

func (g *foreignGraph) IsCapturing(s driver.Stream) bool {
	return g.capture != 0 && g.context.CaptureID(cu.Stream(s.Handle())) == g.capture
}
