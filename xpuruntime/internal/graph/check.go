package graph

import (
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/kernelcheck"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/submit"
)

// checked returns the executable for one replay whose kernels are part of a verdict. The caller holds the graph's lock.
func (g *Graph) checked(v *kernelcheck.Verdict) *submit.Executable {
	checks := map[int]*driver.Check{}
	for n := range walk(g.nodes) {
		if n.kernel != nil {
			checks[n.step.ID] = v.Watch(kernelcheck.Call{
				Kernel: n.kernel, Function: n.step.Launch.Function, Operands: n.operands, Addresses: g.addresses,
				Undeclared: n.undeclared || n.mayPoll, MayPoll: n.mayPoll,
			})
		}
	}
	exe := g.exe
	if exec, ok := exe.Exec.(driver.CheckableGraph); ok {
		var scratch []driver.View
		for _, use := range g.arenas {
			scratch = append(scratch, driver.View{Address: use.at, Size: use.size})
		}
		exe.Exec = exec.Checked(checks, scratch)
	}
	return &exe
}
