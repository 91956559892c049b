package xpuruntime

import (
	"unsafe"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/dtype"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/extalloc"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/gate"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/graph"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/kernel"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/memory"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/profiler"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/queue"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/submit"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/transfer"
)

// Each public handle is defined as the internal type that it stands for, so a pointer converts both
// ways for nothing, and only the methods of this package show.

func asBuffer(b *memory.Buffer, err error) (*Buffer, error) { return (*Buffer)(b), err }
func asStream(s *queue.Stream, err error) (*Stream, error)  { return (*Stream)(s), err }
func asModule(m *kernel.Module, err error) (*Module, error) { return (*Module)(m), err }

func implBuffers(buffers []*Buffer) []*memory.Buffer {
	return *(*[]*memory.Buffer)(unsafe.Pointer(&buffers))
}

func (v *HostView) impl() *transfer.HostView   { return (*transfer.HostView)(v) }
func (b *Buffer) impl() *memory.Buffer         { return (*memory.Buffer)(b) }
func (d *Device) impl() *queue.Device          { return (*queue.Device)(d) }
func (g *Gate) impl() *gate.Gate               { return (*gate.Gate)(g) }
func (e *Event) impl() *submit.Event           { return (*submit.Event)(e) }
func (a *Account) impl() *extalloc.Account     { return (*extalloc.Account)(a) }
func (p *GraphPool) impl() *graph.Pool         { return (*graph.Pool)(p) }
func (g *GraphCapture) impl() *graph.Graph     { return (*graph.Graph)(g) }
func (e *Export) impl() *transfer.Export       { return (*transfer.Export)(e) }
func (k *Kernel) impl() *kernel.Kernel         { return (*kernel.Kernel)(k) }
func (p *Param) impl() *kernel.Param           { return (*kernel.Param)(p) }
func (m *TensorMap) impl() *kernel.TensorMap   { return (*kernel.TensorMap)(m) }
func (m *MemoryManager) impl() *memory.Manager { return (*memory.Manager)(m) }
func (m *Module) impl() *kernel.Module         { return (*kernel.Module)(m) }
func (p *Profile) impl() *profiler.Profile     { return (*profiler.Profile)(p) }
func (s *Stream) impl() *queue.Stream          { return (*queue.Stream)(s) }
func (t DType) impl() dtype.Type               { return dtype.Type(t) }
