package queue_test

import (
	"context"
	"log"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	. "github.com/xpuruntime/xpuruntime/xpuruntime"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver/cpu"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/order"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/queue"
)

// A counted device counts the calls that order its streams.
type counted struct {
	driver.Device
	calls atomic.Int64
}

type countedStream struct {
	driver.Stream
	on *counted
}

func (d *counted) LegacyStream() driver.Stream { return countedStream{d.Device.LegacyStream(), d} }

func (d *counted) NewStream(priority int, nonBlocking bool) (driver.Stream, error) {
	s, err := d.Device.NewStream(priority, nonBlocking)
	return countedStream{s, d}, err
}

func (s countedStream) Record(event driver.Event) error {
	s.on.calls.Add(1)
	return s.Stream.Record(event)
}

func (s countedStream) WaitEvent(event driver.Event) error {
	s.on.calls.Add(1)
	return s.Stream.WaitEvent(event)
}

// Unordered fills get no wait and place no fence, so they show what a program's own calls cost.
func TestAProgramThatOrdersItselfMakesNoMoreDriverCalls(t *testing.T) {
	type streams struct{ a, b, third *Stream }
	none := func(streams) error { return nil }
	for name, c := range map[string]struct {
		blocking bool
		order    func(streams) error
		added    int64
	}{
		"no order": {order: none, added: 2},
		"an event": {order: func(s streams) error { return s.b.WaitEvent(succeed(s.a.RecordEvent())) }},
		"a third stream": {order: func(s streams) error {
			succeed(0, s.third.WaitStream(s.a))
			return s.b.WaitStream(s.third)
		}},
		"a host wait": {order: func(s streams) error { return s.a.Synchronize(t.Context()) }},
		"the legacy stream": {blocking: true, order: func(s streams) error {
			return s.a.Device().DefaultStream().Fill(succeed(s.a.Allocate(t.Context(), BufferSpec{Shape: []int{1}, DType: Uint8})), []byte{0})
		}},
	} {
		t.Run(name, func(t *testing.T) {
			calls := func(view func(*Stream) *Stream) int64 {
				raw := &counted{Device: succeed(cpu.Open(0))}
				d := (*Device)(queue.NewDevice("cpu", 0, raw))
				stream := func() *Stream { return succeed(d.NewStream(StreamConfig{NonBlocking: !c.blocking})) }
				s := streams{stream(), stream(), stream()}
				x := succeed(s.a.Allocate(t.Context(), BufferSpec{Shape: []int{8}, DType: Uint8}))
				succeed(0, view(s.a).Fill(x, []byte{1}))
				succeed(0, c.order(s))
				succeed(0, view(s.b).Fill(x, []byte{2}))
				defer func() { succeed(0, d.Synchronize(t.Context())) }()
				return raw.calls.Load()
			}
			added := calls(func(s *Stream) *Stream { return s }) - calls((*Stream).Unordered)
			if added < c.added || added > 2*c.added {
				t.Errorf("ordering made %d calls, want %d", added, c.added)
			}
		})
	}
}

// handedOut returns a stream whose handle the program has, and that stream as another library sees it.
func (n *shared) handedOut() (*Stream, *theirStream) {
	s := succeed(n.device.NewStream(StreamConfig{NonBlocking: true}))
	succeed(s.Handle())
	n.Cleanup(s.Release)
	return s, &theirStream{Stream: queueOf(s).Raw(), on: n}
}

func (n *shared) blocks(s *Stream) bool {
	ctx, cancel := context.WithTimeout(n.ctx, 20*time.Millisecond)
	defer cancel()
	return s.Synchronize(ctx) != nil
}

func TestCallsOnAHandleThatIsOutComeBeforeWorkOnKnownAddresses(t *testing.T) {
	n := newShared(t)
	known, unknown, other := n.buffer(8), n.buffer(8), succeed(n.device.NewStream(StreamConfig{NonBlocking: true}))
	address := succeed(known.Address())
	_, theirs := n.handedOut()
	finish := theirs.stall()
	succeed(0, other.Fill(unknown, []byte{1}))
	succeed(0, other.Synchronize(n.ctx))
	if !n.readBlocks(known) {
		t.Error("a read did not wait for the library's calls")
	}
	if succeed(0, other.Fill(known, []byte{1})); !n.blocks(other) {
		t.Error("a fill did not wait for them")
	}
	known.Free()
	if succeed(n.buffer(8).Address()) == address {
		t.Error("the memory was reused under them")
	}
	finish()
	succeed(0, n.device.Synchronize(n.ctx))
}

func TestAHandleThatIsOutFollowsWorkOnKnownAddresses(t *testing.T) {
	for _, steps := range []string{"address handle fill", "address fill handle", "handle fill address", "fill address handle"} {
		t.Run(steps, func(t *testing.T) {
			n := newShared(t)
			b, other, gate := n.buffer(8), succeed(n.device.NewStream(StreamConfig{NonBlocking: true})), NewGate()
			defer gate.Open()
			succeed(0, other.WaitGate(gate))
			var out *Stream
			for step := range strings.FieldsSeq(steps) {
				switch step {
				case "address":
					succeed(b.Address())
				case "handle":
					out, _ = n.handedOut()
				default:
					succeed(0, other.Fill(b, []byte{1}))
				}
			}
			if !n.blocks(out) {
				t.Error("the library's next call would overtake the fill")
			}
			gate.Open()
			succeed(0, n.device.Synchronize(n.ctx))
		})
	}
}

var warningTested bool

func TestALongWaitBehindAnAddedOneIsReported(t *testing.T) {
	if warningTested {
		t.Skip("a process gets only one warning")
	}
	warningTested = true
	n, gate, warning := newShared(t), NewGate(), make(chan string, 1)
	defer gate.Open()
	defer order.Warn.Store(order.Warn.Load())
	order.WarnAfter = time.Millisecond
	OnWarning(func(message string) {
		warning <- message
		gate.Open()
	})
	b, first := n.buffer(8), succeed(n.device.NewStream(StreamConfig{NonBlocking: true, Name: "first"}))
	second := succeed(n.device.NewStream(StreamConfig{NonBlocking: true, Name: "second"}))
	succeed(0, first.WaitGate(gate))
	succeed(0, first.Fill(b, []byte{1}))
	succeed(0, second.Copy(n.buffer(8), b))
	succeed(0, second.Synchronize(n.ctx))
	message := <-warning
	for _, words := range []string{`copy on stream "second"`, `fill on stream "first"`, "Unordered", "volatile"} {
		if !strings.Contains(message, words) {
			t.Errorf("the warning %q lacks %q", message, words)
		}
	}
}

func TestNilRestoresTheDefaultWarning(t *testing.T) {
	defer order.Warn.Store(order.Warn.Load())
	defer log.SetOutput(log.Writer())
	var logged strings.Builder
	log.SetOutput(&logged)
	OnWarning(nil)
	(*order.Warn.Load())("stalled")
	if !strings.Contains(logged.String(), "xpuruntime: stalled") {
		t.Errorf("logged %q", logged.String())
	}
}
