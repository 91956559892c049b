package xpuruntime

import (
	"context"
	"slices"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/lock"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/memory"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/reclaim"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/staging"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/transfer"
)

// A batch is one item of a pipeline, from the start of its upload until its result is taken.
type batch struct {
	uploaded  *signal // until it fires, inputs and progress belong to the uploading goroutine
	read      *signal // the upload needs the cores no more, so the next may start while it ends
	cancel    context.CancelFunc
	inputs    []*Buffer
	progress  Event // after its latest step
	held      []heldMemory
	sources   []*Buffer // of the download: each of the last stage's outputs, or its snapshot
	snapshots []*Buffer
	outputs   []*Buffer
	copied    int // outputs whose download is queued
}

// heldMemory is kept until the batch is done, so that it returns to the cache idle and serves any
// later batch at once.
type heldMemory struct {
	memory *memory.Allocation
	stage  int // that returned it, or -1
}

// startBatch allocates buffers for arrays, and uploads them on s once the previous batch's are read.
func startBatch(ctx context.Context, s *Stream, arrays []HostArray, previous *batch) (*batch, error) {
	b := &batch{uploaded: newSignal(), read: newSignal(), progress: s.Device().blankEvent()}
	for _, array := range arrays {
		input, err := s.Allocate(ctx, BufferSpec{Shape: array.Shape, DType: array.DType})
		if err != nil {
			releaseAll(b.inputs)
			return nil, err
		}
		b.inputs = append(b.inputs, input)
	}
	uploading, cancel := context.WithCancel(reclaim.UntilExit())
	b.cancel = cancel
	go func() {
		if previous != nil {
			<-previous.read.fired.Done()
		}
		err := fault.New(ErrClosed, "the process is exiting")
		reclaim.InBackground(func(context.Context) { err = b.upload(uploading, s, arrays) })
		b.read.fire(nil)
		b.uploaded.fire(fault.During("pipeline upload", err))
	}()
	return b, nil
}

func (b *batch) upload(ctx context.Context, s *Stream, arrays []HostArray) error {
	for i, array := range arrays {
		if i == len(arrays)-1 {
			ctx = staging.WhenRead(ctx, func() { b.read.fire(nil) })
		}
		if err := transfer.CopyFromHost(ctx, s.WithLibraries(LibraryStreams{}).impl(), b.inputs[i].impl(), nil, array.impl(), true); err != nil {
			return err
		}
	}
	return s.Record(&b.progress)
}

func (b *batch) keep(buffers []*Buffer, stage int) error {
	lock.State.Lock()
	defer lock.State.Unlock()
	for _, buffer := range buffers {
		if err := buffer.impl().CheckOpenLocked(); err != nil {
			return err
		}
		if held := (heldMemory{buffer.impl().Allocation(), stage}); !slices.Contains(b.held, held) {
			held.memory.RefLocked()
			b.held = append(b.held, held)
		}
	}
	return nil
}

// keptBy reports whether someone still has a buffer over memory that the stage returned.
func (b *batch) keptBy(stage int) bool {
	lock.State.Lock()
	defer lock.State.Unlock()
	return slices.ContainsFunc(b.held, func(h heldMemory) bool { return h.stage == stage && !h.memory.Freed() })
}

// sharedBy reports whether another library has memory that the stage returned. Nothing tells whether
// that library still has an array over it.
func (b *batch) sharedBy(stage int) bool {
	lock.State.Lock()
	defer lock.State.Unlock()
	return slices.ContainsFunc(b.held, func(h heldMemory) bool { return h.stage == stage && h.memory.ReachableLocked(false) })
}

// chooseSources copies, on the last stage's stream, each output that another library has. That library
// may write it for the next batch, which would otherwise have to wait for the much slower download.
// If ctx ends it, it may be called again.
func (b *batch) chooseSources(ctx context.Context, s *Stream, outputs []*Buffer) error {
	for _, source := range outputs[min(len(b.sources), len(outputs)):] {
		lock.State.Lock()
		shared := source.impl().Allocation().ReachableLocked(false)
		lock.State.Unlock()
		if shared && source.Device() == s.Device() {
			snapshot, err := s.Allocate(ctx, BufferSpec{Shape: source.Shape(), DType: source.DType()})
			if err != nil {
				return err
			}
			b.snapshots = append(b.snapshots, snapshot)
			if err := s.WithLibraries(LibraryStreams{}).Copy(snapshot, source); err != nil {
				return err
			}
			source = snapshot
		}
		b.sources = append(b.sources, source)
	}
	return s.impl().Queue().AwaitOwed(ctx)
}

// download queues copies of the sources into pinned memory. If ctx ends it, it may be called again.
func (b *batch) download(ctx context.Context, s *Stream) error {
	for _, output := range b.sources[len(b.outputs):] {
		pinned, err := s.Allocate(ctx, BufferSpec{Shape: output.Shape(), DType: output.DType(), Kind: PinnedMemory})
		if err != nil {
			return err
		}
		b.outputs = append(b.outputs, pinned)
	}
	if err := s.WaitForRoom(ctx); err != nil {
		return err
	}
	if err := s.WaitEvent(&b.progress); err != nil {
		return err
	}
	for ; b.copied < len(b.sources); b.copied++ {
		// The stage's stream, which is the libraries' current one, must not wait for the download.
		if err := s.WithLibraries(LibraryStreams{}).Copy(b.outputs[b.copied], b.sources[b.copied]); err != nil {
			return err
		}
	}
	if err := s.Record(&b.progress); err != nil {
		return err
	}
	// A stage may refill an array of the host's that it returned, and no stream holds that back.
	if err := s.impl().Queue().AwaitOwed(ctx); err != nil {
		return err
	}
	releaseAll(b.snapshots)
	b.sources, b.snapshots = nil, nil
	return nil
}

// discard stops the upload and lets go of all that the batch has.
func (b *batch) discard() {
	b.cancel()
	<-b.uploaded.fired.Done()
	releaseAll(b.inputs)
	releaseAll(b.snapshots)
	releaseAll(b.outputs)
	b.progress.Close()
	lock.State.Lock()
	defer lock.State.Unlock()
	for _, held := range b.held {
		held.memory.UnrefLocked()
	}
	b.inputs, b.sources, b.snapshots, b.outputs, b.held = nil, nil, nil, nil, nil
}

// Pinned memory is slow to get and cannot be paged out, so results that are kept must not pile up
// in it. These bound what all runs together leave with their callers.
const (
	maxKeptResults     = 1024
	maxKeptResultBytes = 2 << 30
)

// A keptResults lists results that were handed out in pinned memory. It is guarded by lock.State.
type keptResults [][]*memory.Allocation

var allResults keptResults

// admit lists a result, and reports false instead if limit of them, or too many in all, are held.
func (l *keptResults) admit(outputs []*Buffer, limit int) bool {
	lock.State.Lock()
	defer lock.State.Unlock()
	l.prune()
	if keptBytes := allResults.prune(); len(*l) >= limit || len(allResults) >= maxKeptResults || keptBytes >= maxKeptResultBytes {
		return false
	}
	result := make([]*memory.Allocation, len(outputs))
	for i, output := range outputs {
		result[i] = output.impl().Allocation()
	}
	*l, allResults = append(*l, result), append(allResults, result)
	return true
}

// prune forgets the results that are gone, and returns the bytes of the rest.
func (l *keptResults) prune() (bytes int) {
	*l = slices.DeleteFunc(*l, func(result []*memory.Allocation) bool {
		before := bytes
		for _, memory := range result {
			if memory.HasBlock() {
				bytes += memory.Size()
			}
		}
		return bytes == before
	})
	return bytes
}
