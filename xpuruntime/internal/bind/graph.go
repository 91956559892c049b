package bind

import (
	"context"

	xr "github.com/xpuruntime/xpuruntime/xpuruntime"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	graphcore "github.com/xpuruntime/xpuruntime/xpuruntime/internal/graph"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/queue"
)

var captureModes = map[string]xr.CaptureMode{
	"thread_local": xr.CaptureThreadLocal,
	"global":       xr.CaptureGlobal,
	"relaxed":      xr.CaptureRelaxed,
}

// NewGraphPool returns the id of a new pool.
func NewGraphPool() int64 {
	return graphPools.add(xr.NewGraphPool())
}

// NewGraph returns the id of a graph that captures on stream. pool may be 0.
func NewGraph(stream int64, mode string, parallel bool, pool int64) int64 {
	captureMode, ok := captureModes[mode]
	if !ok {
		return failed(fault.During("GraphCapture",
			fault.New(fault.Value, `unknown mode %q; use "thread_local", "global" or "relaxed"`, mode)))
	}
	s := streams.get(stream)
	config := xr.GraphConfig{Mode: captureMode, Parallel: parallel, Pool: graphPools.optional(pool)}
	return graphs.made(xr.NewGraphCapture(s, s.Device(), config))
}

// BeginCapture starts a capture that belongs to the calling thread.
func BeginCapture(graph int64) int64 {
	return statusOf(graphs.get(graph).Begin())
}

// ReserveTemporaries takes the memory that EndCapture will need, and leaves the capture open.
//
//bind:wait
func ReserveTemporaries(graph, slice int64) int64 {
	return within(slice, func(ctx context.Context) int64 { return statusOf(graphs.get(graph).ReserveTemporaries(ctx)) })
}

// EndCapture ends a capture and returns the number of operations that escaped it.
func EndCapture(graph int64) int64 {
	g := graphs.get(graph)
	err := g.End()
	return number(g.EscapedWork(), err)
}

// AbortCapture ends an open capture and discards it.
func AbortCapture(graph int64) {
	graphs.get(graph).Abort()
}

// ResetGraph makes a graph uninitialized.
func ResetGraph(graph int64) int64 {
	return statusOf(graphs.get(graph).Reset())
}

// GraphState replies with the name of a graph's state.
func GraphState(graph int64) int64 {
	state, err := graphs.get(graph).State()
	return reply(state.String(), err)
}

// Replay queues a graph, or makes it part of the stream's capture.
//
//bind:entry
func Replay(graph, stream int64) int64 {
	s := orderedStream(stream)
	if status := makeRoom(s); status != statusOK {
		return status
	}
	verdict, err := (*graphcore.Graph)(graphs.get(graph)).Replay((*queue.Stream)(s))
	return judged(s, verdict, fault.During("replay", err))
}

// GraphNodes replies with a graph's nodes.
func GraphNodes(graph int64) int64 {
	return reply(graphs.get(graph).Nodes())
}

// GraphProgrammaticEdges replies with the edges of a graph at which kernels overlap.
func GraphProgrammaticEdges(graph int64) int64 {
	return reply(graphs.get(graph).ProgrammaticEdges())
}

// GraphEdges replies with a graph's edges.
func GraphEdges(graph int64) int64 {
	return reply(graphs.get(graph).Edges())
}

// GraphDOT replies with a graph in Graphviz's language.
func GraphDOT(graph int64) int64 {
	return reply(graphs.get(graph).DOT())
}

// Replace swaps buffers in a graph. pairs is the address of count pairs of ids, old and new.
func Replace(graph, pairs, count int64) int64 {
	from, to := make([]*xr.Buffer, count), make([]*xr.Buffer, count)
	for i, pair := range arrayAt[[2]int64](pairs, count) {
		from[i], to[i] = buffers.get(pair[0]), buffers.get(pair[1])
	}
	return statusOf(graphs.get(graph).Replace(from, to))
}

// BeginBody starts the body of an if, or of a while.
func BeginBody(graph, flag int64, loop bool) int64 {
	if loop {
		return statusOf(graphs.get(graph).BeginWhile(buffers.get(flag)))
	}
	return statusOf(graphs.get(graph).BeginIf(buffers.get(flag)))
}

// EndBody ends the innermost body.
func EndBody(graph int64) int64 {
	return statusOf(graphs.get(graph).EndBody())
}
