package bind

import (
	"context"

	xr "github.com/xpuruntime/xpuruntime/xpuruntime"
)

// NewEvent returns the id of a new event.
//
//bind:entry
func NewEvent(device, timing, interprocess int64) int64 {
	return events.made(devices.get(device).NewEvent(xr.EventConfig{Timing: timing != 0, Interprocess: interprocess != 0}))
}

// DescribeEvent replies with an event's setting and state.
func DescribeEvent(event int64) int64 {
	e := events.get(event)
	return reply(struct{ Timing, Interprocess, Closed bool }{e.Timing(), e.Interprocess(), e.Closed()}, nil)
}

// QueryEvent returns 1 if the work before the event is done.
//
//bind:entry
func QueryEvent(event int64) int64 {
	return truth(events.get(event).Query())
}

// SynchronizeEvent waits for the work before the event.
//
//bind:entry
func SynchronizeEvent(event, slice int64) int64 {
	return synchronize(slice, events.get(event).Synchronize)
}

// ElapsedTime waits for two events and replies with the milliseconds between them.
//
//bind:wait
func ElapsedTime(start, end, slice int64) int64 {
	return within(slice, func(ctx context.Context) int64 {
		return reply(events.get(start).ElapsedTime(ctx, events.get(end)))
	})
}

// NewGate returns the id of a closed gate. Close opens it.
func NewGate() int64 {
	return gates.add(xr.NewGate())
}

// GateIsOpen returns 1 once the gate is open.
func GateIsOpen(gate int64) int64 {
	return truth(gates.get(gate).IsOpen(), nil)
}
