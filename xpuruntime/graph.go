package xpuruntime

import (
	"context"

	"cmp"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/dot"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/graph"
)

// GraphPool lets graphs of one device share the memory of their temporaries, so that together they
// need only as much as the largest. In return their replays run one after another, on any streams.
// The memory goes with the last of the graphs.
type GraphPool graph.Pool

// GraphCapture records the work queued on a stream, and replays it with one call. It keeps alive
// the memory and the code that the work uses.
type GraphCapture graph.Graph

// BeginIf starts a body that a replay runs only if flag, one int32, is not 0 on the device when its
// turn comes. Until [GraphCapture.EndBody], the work of all the capture's streams goes into it.
func (g *GraphCapture) BeginIf(flag *Buffer) error {
	return fault.During(fault.Spell("If", "if_"), g.impl().BeginBody(driver.IfNode, flag.impl()))
}

// BeginWhile is BeginIf for a loop, whose flag is read before every turn, the first included.
func (g *GraphCapture) BeginWhile(flag *Buffer) error {
	return fault.During(fault.Spell("While", "while_"), g.impl().BeginBody(driver.WhileNode, flag.impl()))
}

// If records what body queues between [GraphCapture.BeginIf] and [GraphCapture.EndBody].
func (g *GraphCapture) If(flag *Buffer, body func() error) error {
	return g.recordBody(g.BeginIf(flag), body)
}

// While records what body queues between [GraphCapture.BeginWhile] and [GraphCapture.EndBody].
func (g *GraphCapture) While(flag *Buffer, body func() error) error {
	return g.recordBody(g.BeginWhile(flag), body)
}

func (g *GraphCapture) recordBody(err error, body func() error) error {
	if err != nil {
		return err
	}
	return cmp.Or(body(), g.EndBody())
}

// EndBody ends the innermost body. The capture's streams all continue after the whole of it.
func (g *GraphCapture) EndBody() error { return g.impl().EndBody() }

// CaptureMode says what the capturing thread may do meanwhile. Other threads are never affected.
type CaptureMode uint8

// The modes. In the first two, the goroutine that began the capture must be the one to end it, and
// may not query or wait for any work. CaptureRelaxed lifts both rules for work outside the capture.
const (
	CaptureThreadLocal CaptureMode = iota
	CaptureGlobal
	CaptureRelaxed
)

// GraphState is where a [GraphCapture] is in its life.
type GraphState graph.State

// The states.
const (
	GraphUninitialized = GraphState(graph.Uninitialized)
	GraphCapturing     = GraphState(graph.Capturing)
	GraphReady         = GraphState(graph.Ready)
	GraphExecuting     = GraphState(graph.Executing) // ready, with a replay in flight
)

func (s GraphState) String() string { return graph.State(s).String() }

// GraphConfig describes a new graph.
type GraphConfig struct {
	Mode CaptureMode
	// Parallel keeps only the ordering that the recorded reads and writes need.
	Parallel bool
	// Pool, if not nil, has the graph share the memory of its temporaries with others.
	Pool *GraphPool
}

// NewGraphCapture returns an uninitialized graph that captures on s, or, if s is nil, on a stream
// of its own on d.
func NewGraphCapture(s *Stream, d *Device, config GraphConfig) (*GraphCapture, error) {
	if config.Mode > CaptureRelaxed {
		return nil, fault.During("create graph", fault.New(ErrValue,
			"%d is no capture mode; use CaptureThreadLocal, CaptureGlobal or CaptureRelaxed", config.Mode))
	}
	g, err := graph.New(s.impl(), d.impl(), graph.Config{Relaxed: config.Mode == CaptureRelaxed, Parallel: config.Parallel, Pool: config.Pool.impl()})
	return (*GraphCapture)(g), fault.During("create graph", err)
}

// Stream returns the stream that the graph captures on.
func (g *GraphCapture) Stream() *Stream { return (*Stream)(g.impl().Stream()) }

// Device returns the device that the graph runs on.
func (g *GraphCapture) Device() *Device { return (*Device)(g.impl().Device()) }

// Begin starts recording the stream's work in place of running it.
func (g *GraphCapture) Begin() error { return g.impl().Begin() }

// End stops recording and makes the graph ready. If the capture is empty or incomplete, or cannot
// be built, the graph is left uninitialized. Either way its streams work again.
func (g *GraphCapture) End() error { return fault.During("end capture", g.impl().End()) }

// Abort ends an open capture, from any thread, and leaves the graph uninitialized.
func (g *GraphCapture) Abort() { g.impl().Abort() }

// EscapedWork returns how many operations the capturing thread queued on streams outside the last
// capture. They ran at once and are not in the graph, which is usually a mistake.
func (g *GraphCapture) EscapedWork() int { return g.impl().EscapedWork() }

// State returns where the graph is in its life.
func (g *GraphCapture) State() (GraphState, error) {
	state, err := g.impl().State()
	return GraphState(state), err
}

// Reset makes the graph uninitialized, so that it can capture again. Replays in flight still run.
func (g *GraphCapture) Reset() error { return g.impl().Reset() }

// Close releases the graph and all that it keeps alive. Replays in flight still run.
func (g *GraphCapture) Close() { g.impl().Close() }

// NewGraphPool returns an empty pool.
func NewGraphPool() *GraphPool { return new(GraphPool) }

// GraphNode describes one node. Kind is "kernel", "copy", "fill", "event", "if", "while", or
// "foreign" for other libraries' work. Name is a kernel's name, or else the kind. Detail gives its
// sizes. Parent is the index of the conditional whose body holds it, or -1.
type GraphNode = dot.Node

// Nodes returns the graph's nodes in capture order, each conditional before its body.
func (g *GraphCapture) Nodes() ([]GraphNode, error) {
	nodes, _, err := g.impl().Describe()
	return nodes, fault.During("graph nodes", err)
}

// Edges returns the pairs of indices into [GraphCapture.Nodes] whose first must finish before the
// second starts. None is implied by the others, and each joins two nodes of one body.
func (g *GraphCapture) Edges() ([][2]int, error) {
	_, edges, err := g.impl().Describe()
	return edges, fault.During("graph edges", err)
}

// ProgrammaticEdges returns those of [GraphCapture.Edges] whose second kernel is launched while the
// first still runs, and then waits for it. Only a GPU of compute capability 9.0 or later has any.
func (g *GraphCapture) ProgrammaticEdges() ([][2]int, error) {
	edges, err := g.impl().ProgrammaticEdges()
	return edges, fault.During("graph edges", err)
}

// DOT returns the graph in Graphviz's language.
func (g *GraphCapture) DOT() (string, error) {
	nodes, edges, err := g.impl().Describe()
	if err != nil {
		return "", fault.During(fault.Spell("DOT", "to_dot"), err)
	}
	return dot.Render(nodes, edges), nil
}

// Replace makes later replays use each of replacements wherever they used the same entry of old, or
// a view of it. All are replaced at once, so a swap works. Each matches its entry in shape, type,
// kind and device, and none may come to overlap other memory of the graph.
func (g *GraphCapture) Replace(old, replacements []*Buffer) error {
	return fault.During("replace", g.impl().Replace(implBuffers(old), implBuffers(replacements)))
}

// Replay queues the graph's work on s, or, if s is nil, on the stream that it captures on. Replays
// of one graph run one after another. If s is capturing, the work becomes part of that capture.
func (g *GraphCapture) Replay(s *Stream) error {
	verdict, err := g.impl().Replay(s.impl())
	if err != nil {
		return fault.During("replay", err)
	}
	return verdict.Await(context.Background())
}
