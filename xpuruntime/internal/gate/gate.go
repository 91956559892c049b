// Package gate is the switch behind xpuruntime.Gate, which holds streams until the program opens it.
package gate

import (
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/lock"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/semaphore"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/stall"
)

// A Gate is closed at first, and opens once.
type Gate struct {
	mu      lock.Mutex[lock.Gate]
	open    bool
	signals []func()
}

func (g *Gate) Open() {
	defer stall.NoteOpen(g)
	g.mu.Lock()
	defer g.mu.Unlock()
	g.open = true
	for _, signal := range g.signals {
		signal()
		semaphore.CountGates(-1)
	}
	g.signals = nil
}

func (g *Gate) IsOpen() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.open
}

// OnOpen calls signal, which releases a waiting stream, as soon as the gate is open.
func (g *Gate) OnOpen(signal func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.open {
		signal()
		return
	}
	semaphore.CountGates(1)
	g.signals = append(g.signals, signal)
}
