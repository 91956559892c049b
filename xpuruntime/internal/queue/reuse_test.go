package queue_test

import (
	"testing"

	. "github.com/xpuruntime/xpuruntime/xpuruntime"
)

// retiredHandle returns the driver's stream of a Stream that was exported and closed.
func (n *shared) retiredHandle() *theirStream {
	s := succeed(n.device.NewStream(StreamConfig{NonBlocking: true}))
	theirs := &theirStream{Stream: queueOf(s).Raw(), on: n}
	queueOf(s).SetRaw(theirs)
	succeed(s.Handle())
	s.Release()
	return theirs
}

func TestARetiredHandleWaitsForItsHoldersWorkAndCapture(t *testing.T) {
	n := newShared(t)
	theirs := n.retiredHandle()
	reused := func() bool {
		s := succeed(n.device.NewStream(StreamConfig{NonBlocking: true}))
		return queueOf(s).Raw() == theirs && !s.Lent()
	}
	finish := theirs.stall()
	if reused() {
		t.Error("a new stream was put behind another library's work")
	}
	finish()
	succeed(0, n.Synchronize(n.ctx))
	if theirs.capturing.Store(true); reused() {
		t.Error("a new stream was put into another library's capture")
	}
	if theirs.capturing.Store(false); !reused() {
		t.Error("the idle handle does not serve a new stream that has lent nothing")
	}
}

func TestAnExportFollowsItsConsumerOnAHandleThatHasPassedOn(t *testing.T) {
	n := newShared(t)
	theirs, buffer := n.retiredHandle(), n.buffer(8)
	export := succeed(buffer.Export(n.ctx, Consumer{Stream: theirs.Handle()}))
	defer export.Close()
	later := succeed(n.device.NewStream(StreamConfig{NonBlocking: true}))
	if queueOf(later).Raw() != theirs {
		t.Fatal("the handle has not passed on")
	}
	theirs.stall()
	if !n.readBlocks(buffer) {
		t.Error("a read did not wait for the consumer's work")
	}
}
