package bind

import xr "github.com/xpuruntime/xpuruntime/xpuruntime"

// NewStream returns the id of a new stream. Its name is nameLength bytes of UTF-8.
//
//bind:entry
func NewStream(device, priority, nonBlocking, name, nameLength int64) int64 {
	return streams.made(devices.get(device).NewStream(xr.StreamConfig{
		Priority:    int(priority),
		NonBlocking: nonBlocking != 0,
		Name:        string(arrayAt[byte](name, nameLength)),
	}))
}

// DescribeStream replies with a stream's settings and state.
func DescribeStream(stream int64) int64 {
	s := streams.get(stream)
	return reply(struct {
		Priority            int
		NonBlocking, Closed bool
		Name                string
	}{s.Priority(), s.NonBlocking(), s.Closed(), s.Name()}, nil)
}

// StreamHandle returns the driver's handle, and so exports the stream. Unless it is for
// the user, it will be used only on arrays.
func StreamHandle(stream int64, forUser bool) int64 {
	if forUser {
		return number(streams.get(stream).Handle())
	}
	return number(streams.get(stream).HandleForArrays())
}

// IsCapturing returns 1 if the stream is in a capture.
//
//bind:entry
func IsCapturing(stream int64) int64 {
	return truth(streams.get(stream).IsCapturing(), nil)
}

// IsClosed returns 1 if a stream or a buffer is closed.
//
//bind:entry
func IsClosed(id int64) int64 {
	if id>>tagShift == tagStream {
		return truth(streams.get(id).Closed(), nil)
	}
	return truth(buffers.get(id).Closed(), nil)
}

// QueryStream returns 1 if the stream's work is done.
//
//bind:entry
func QueryStream(stream int64) int64 {
	return truth(streams.get(stream).Query())
}

// SynchronizeStream waits for the stream's work.
//
//bind:entry
func SynchronizeStream(stream, slice int64) int64 {
	return synchronize(slice, streams.get(stream).Synchronize)
}

// Record records an event on a stream. Given the event 0, it returns the id of a new one.
//
//bind:entry
func Record(stream, event int64) int64 {
	s := orderedStream(stream)
	if status := outwaitCopy(s); status != statusOK {
		return status
	}
	if event == 0 {
		return events.made(s.RecordEvent())
	}
	e := events.get(event)
	if e.Timing() {
		if status := makeRoom(s); status != statusOK {
			return status
		}
	}
	return queued(s, s.Record(e))
}

// WaitFor makes a stream's later work wait for an event, a stream or a gate.
//
//bind:entry
func WaitFor(stream, target int64) int64 {
	s := orderedStream(stream)
	if status := makeRoom(s); status != statusOK {
		return status
	}
	switch target >> tagShift {
	case tagEvent:
		return statusOf(s.WaitEvent(events.get(target)))
	case tagStream:
		other := streams.get(target)
		if status := outwaitCopy(other); status != statusOK {
			return status
		}
		return statusOf(s.WaitStream(other))
	}
	return statusOf(s.WaitGate(gates.get(target)))
}
