package queue_test

import (
	"sync"
	"sync/atomic"
	"testing"

	. "github.com/xpuruntime/xpuruntime/xpuruntime"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/queue"
)

func TestAConsumersStreamMayBeDestroyedOnceItsExportIsClosed(t *testing.T) {
	n := newShared(t)
	theirs, b := n.theirStream(), n.buffer(4096)
	address := succeed(b.Address())
	export := succeed(b.Export(n.ctx, Consumer{Stream: theirs.Handle()}))
	finish := theirs.stall()
	if !n.readBlocks(b) {
		t.Error("a read did not wait for the consumer")
	}
	export.Close()
	theirs.destroyed.Store(true)
	if !n.readBlocks(b) {
		t.Error("a read did not wait for the work that the consumer left")
	}
	b.Free()
	for range 1000 {
		if succeed(n.buffer(4096).Address()) == address {
			t.Fatal("the memory was reused under the consumer's work")
		}
	}
	finish()
	succeed(0, n.device.Synchronize(n.ctx))
	succeed(0, n.device.Memory().EmptyCache(n.ctx))
}

func TestOneHandleHasOneQueueAndUnusedOnesAreForgotten(t *testing.T) {
	n := newShared(t)
	kept := n.theirStream()
	first := succeed(n.device.ExternalStream(kept.Handle()))
	for range 10 * queue.MaxQueues {
		theirs := n.theirStream()
		s, b := succeed(n.device.ExternalStream(theirs.Handle())), n.buffer(8)
		succeed(0, s.Fill(b, []byte{1}))
		s.Release()
		theirs.destroyed.Store(true)
		succeed(0, b.Read(n.ctx, Host(make([]uint8, 8))))
	}
	if known := len(inner(n.device).Handles()); known > 2*queue.MaxQueues {
		t.Errorf("%d handles are still known", known)
	}
	if queueOf(succeed(n.device.ExternalStream(kept.Handle()))) != queueOf(first) {
		t.Error("a handle in use got a second queue")
	}
}

func TestAnImportFollowsItsProducerWithoutCallingTheDriver(t *testing.T) {
	n := newShared(t)
	theirs, memory := n.theirStream(), n.buffer(8)
	s := succeed(n.device.ExternalStream(theirs.Handle()))
	finish := theirs.stall()
	var released atomic.Int64
	array := ForeignArray{
		Address: succeed(memory.Address()), Shape: []int{8}, DType: Uint8, Pending: true, Release: func() { released.Add(1) },
	}
	for range 1000 {
		succeed(s.Import(n.ctx, array)).Release()
	}
	if records := theirs.records.Load(); records > 0 {
		t.Errorf("imports recorded %d events", records)
	}
	b, other := succeed(s.Import(n.ctx, array)), succeed(n.device.NewStream(StreamConfig{NonBlocking: true}))
	succeed(0, other.Fill(b, []byte{1}))
	if !n.readBlocks(b) || succeed(other.Query()) {
		t.Error("the producer's work was not waited for")
	}
	b.Release()
	if ReturnImports(); released.Load() > 1000 {
		t.Error("an owner was released under queued work")
	}
	finish()
	for released.Load() < 1001 { // by the reclaimer
		succeed(0, n.ctx.Err())
	}
}

// Each query closes the point that it covers, so later work never hides behind a finished one.
func TestAPointForForeignWorkIsNeverDoneTooEarly(t *testing.T) {
	n := newShared(t)
	theirs := n.theirStream()
	q := succeed(inner(n.device).UseHandle(theirs.Handle(), false))
	var stop atomic.Bool
	var pollers sync.WaitGroup
	pollers.Go(func() {
		for !stop.Load() {
			q.Poll()
		}
	})
	defer pollers.Wait()
	defer stop.Store(true)
	for range 500 {
		succeed(q.ForeignPoint(n.ctx))
		finish := theirs.stall()
		p := succeed(q.ForeignPoint(n.ctx))
		if q.Poll(); p.Done() {
			t.Fatal("the point was done before the work")
		}
		finish()
		succeed(0, queue.WaitFor(n.ctx, p))
	}
}
