package xpuruntime

import (
	"context"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/graph"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/kernel"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/memory"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/xslices"
)

// RecordForeign has the open capture also record what other libraries queue on origin, a
// non-blocking stream with no work of ours. If one of them has begun a driver capture there, the
// graph takes it over and will end it; see [Stream.BeginDecoy]. For bindings.
func (g *GraphCapture) RecordForeign(origin *Stream) error {
	return g.impl().RecordForeign(origin.impl())
}

// PauseForeign ends the driver capture behind the open capture, and keeps its work, so that a
// library can begin one of its own for [GraphCapture.RecordForeign]. For bindings.
func (g *GraphCapture) PauseForeign() error { return g.impl().PauseForeign() }

// ForeignOperations returns how many operations of other libraries the ready graph holds, or the
// open capture has recorded. It fails if one of those libraries has spoiled the capture. For bindings.
func (g *GraphCapture) ForeignOperations() (size int, err error) { return g.impl().ForeignOperations() }

// BeginDecoy begins a driver capture that holds nothing. A library whose capture a graph took over
// ends this one in its place, and so finishes its own bookkeeping however the real one went. For bindings.
func (s *Stream) BeginDecoy() error { return graph.BeginDecoy(s.impl()) }

// ForeignArguments is what some of other libraries' recorded operations were given. For bindings.
type ForeignArguments = kernel.ForeignArguments

// ForeignArguments describes the operations of the open capture from the first given, as
// [GraphCapture.ForeignOperations] counts them, and since any [GraphCapture.PauseForeign]. For bindings.
func (g *GraphCapture) ForeignArguments(first int) (found ForeignArguments, err error) {
	return g.impl().ForeignArguments(first)
}

// Digest returns a number that is the same for two graphs of this process if they run the same
// kernels with the same sizes and numbers, wherever their buffers lie and whatever a [Param] holds.
// For bindings.
func (g *GraphCapture) Digest() (uint64, error) { return g.impl().Digest() }

// Spared returns how many nodes would leave the graph's longest chain under [GraphConfig.Parallel].
// For bindings.
func (g *GraphCapture) Spared() (int, error) { return g.impl().Spared() }

// GraphUse is a range of bytes that a graph reads, or may write. For bindings.
type GraphUse = memory.Use

// GraphReach is all that a graph's replay may touch. For bindings.
type GraphReach = graph.Reach

// Reach describes the ready graph, in addresses to compare with other libraries' arrays. For bindings.
func (g *GraphCapture) Reach() (GraphReach, error) { return g.impl().Reach() }

// Uses returns the distinct ranges that the graph's nodes touch, apart from its temporaries. For bindings.
func (g *GraphCapture) Uses() ([]GraphUse, error) {
	reach, err := g.Reach()
	var uses []GraphUse
	for _, located := range reach.Uses {
		uses = append(uses, located.Use)
	}
	return xslices.Distinct(uses), err
}

// Addressed reports whether the address of the buffer's allocation has been read, so that a table may hold it.
// For bindings.
func (b *Buffer) Addressed() bool { return b.impl().Addressed() }

// Whole returns, as bytes, all of the allocation that the buffer is part of. A module's variable
// is a whole by itself, and so is a buffer in another library's memory. For bindings.
func (b *Buffer) Whole() (*Buffer, error) { return asBuffer(b.impl().Whole()) }

// Extent returns the addresses of the buffer's first byte and of the one after its last, to compare
// with others. Unlike [Buffer.Address] it does not tell the runtime that others may use them. For bindings.
func (b *Buffer) Extent() (start, end uintptr) { return b.impl().Extent() }

// IsVariable reports whether the buffer is in a module's variable, which any of the module's kernels
// may use without being handed it. For bindings.
func (b *Buffer) IsVariable() bool { return b.impl().IsVariable() }

// Sharing says who else can reach the buffer's allocation: whether another buffer is open on it,
// and whether its address has been read or work outside a capture has used it. For bindings.
func (b *Buffer) Sharing() (otherBuffers, exposed bool) { return b.impl().Sharing() }

// StandInFor makes the open capture take the place of s for the thread that began it, so that a
// function written for s can be captured while other threads go on using s. That thread's work on
// s is recorded, and its work on any other stream outside the capture is refused. For bindings.
func (g *GraphCapture) StandInFor(s *Stream) error { return g.impl().StandInFor(s.impl()) }

// PostponeEvents has the events that a stand-in's capture recorded stand for end, which the caller has
// recorded behind a replay and the copies of its results. Timing events keep their times. For bindings.
func (g *GraphCapture) PostponeEvents(end *Event) { g.impl().PostponeEvents(end.impl()) }

// RecordStoodFor has the open capture also record what other libraries queue on the handle of the
// stream that it stands in for, if that is exported. The driver then records all of that stream's
// work, so other threads' calls on it wait for the capture's end. For bindings.
func (g *GraphCapture) RecordStoodFor() error { return g.impl().RecordStoodFor() }

// ReserveTemporaries takes the memory that the open capture's temporaries need so far. End does so
// by itself, but its failure loses the capture; after this one's, the caller can free memory and
// go on. Outside a capture it does nothing. For bindings.
func (g *GraphCapture) ReserveTemporaries(ctx context.Context) error {
	return g.impl().ReserveTemporaries(ctx)
}
