package xpuruntime

import (
	"context"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/gate"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/semaphore"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/share"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/submit"
)

// Gate holds up streams until the host opens it. It is for tests: it makes "still running"
// repeatable. While a stream waits on a closed gate no kernel can be loaded, and memory goes back
// to the driver only later.
type Gate gate.Gate

// Event marks a place in a stream. One that was never recorded has finished.
type Event submit.Event

// EventConfig describes a new event.
type EventConfig struct {
	// Timing lets the event be used in [Event.ElapsedTime].
	Timing bool
	// Interprocess gives the event an [Event.IPCHandle]. It then has no timing, and cannot be captured.
	Interprocess bool
}

// NewEvent returns an event for the device's streams.
func (d *Device) NewEvent(config EventConfig) (*Event, error) {
	if err := d.impl().Failure(); err != nil {
		return nil, fault.During("create event", err)
	}
	if config.Interprocess {
		e, err := share.NewEvent(d.impl(), config.Timing)
		return (*Event)(e), fault.During("create event", err)
	}
	return new(Event(submit.MakeEvent(d.impl(), config.Timing))), nil
}

// Device returns the device whose streams can record the event.
func (e *Event) Device() *Device { return (*Device)(e.impl().Device()) }

// Timing reports whether the event measures time.
func (e *Event) Timing() bool { return e.impl().Timing() }

// Interprocess reports whether other processes can have the event.
func (e *Event) Interprocess() bool { return e.impl().Interprocess() }

// Closed reports whether the event has been closed.
func (e *Event) Closed() bool { return e.impl().Closed() }

// Close releases the event. Waits already queued on it still hold.
func (e *Event) Close() { e.impl().Close() }

// Query reports whether the recorded work has finished.
func (e *Event) Query() (bool, error) { return e.impl().Query() }

// Synchronize waits for the recorded work.
func (e *Event) Synchronize(ctx context.Context) error { return e.impl().Synchronize(ctx) }

// ElapsedTime waits for both events and returns the milliseconds from e to end, which are
// negative if end came first. Events recorded in a graph give the last replay's time.
func (e *Event) ElapsedTime(ctx context.Context, end *Event) (float64, error) {
	ms, err := e.impl().ElapsedTime(ctx, end.impl())
	return ms, fault.During(fault.Spell("ElapsedTime", "elapsed_time"), err)
}

func (d *Device) blankEvent() Event { return Event(submit.MakeEvent(d.impl(), false)) }

// NewGate returns a closed gate, for streams of any device.
func NewGate() *Gate { return &Gate{} }

// Open releases the streams that wait on the gate. It stays open.
func (g *Gate) Open() { g.impl().Open() }

// IsOpen reports whether Open has been called.
func (g *Gate) IsOpen() bool { return g.impl().IsOpen() }

// WaitGate holds the stream's later work until the gate opens.
func (s *Stream) WaitGate(gate *Gate) error {
	return fault.During(fault.Spell("WaitGate", "wait_gate"), s.impl().WaitGate(gate.impl()))
}

// AnyGateClosed reports whether a stream of any device waits on a closed gate, so that a wait which
// the user did not ask for might never end. For bindings.
func AnyGateClosed() bool { return semaphore.AnyGateClosed() }
