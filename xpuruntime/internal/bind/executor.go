package bind

import xr "github.com/xpuruntime/xpuruntime/xpuruntime"

// StandInFor makes a graph's open capture take the place of a stream for the calling thread.
func StandInFor(graph, stream int64) int64 {
	return statusOf(graphs.get(graph).StandInFor(streams.get(stream)))
}

// RecordStoodFor has a graph's open capture record other libraries' work on the stream that it stands in for.
func RecordStoodFor(graph int64) int64 {
	return statusOf(graphs.get(graph).RecordStoodFor())
}

// GraphDigest replies with a number that stands for a graph's kernels, sizes and numbers.
func GraphDigest(graph int64) int64 {
	return reply(graphs.get(graph).Digest())
}

// GraphSpared returns how many nodes would leave a graph's longest chain if it were parallel.
func GraphSpared(graph int64) int64 {
	return number(graphs.get(graph).Spared())
}

// AnyGateClosed returns 1 if a stream waits on a closed gate.
func AnyGateClosed() int64 {
	return truth(xr.AnyGateClosed(), nil)
}

// GraphReach replies with all that a graph's replay may touch.
func GraphReach(graph int64) int64 {
	return reply(graphs.get(graph).Reach())
}

// PostponeEvents has the events that a function's graph records stand for the end of a call.
func PostponeEvents(graph, end int64) int64 {
	graphs.get(graph).PostponeEvents(events.get(end))
	return statusOK
}

// WholeBuffer returns the id of a view of all of a buffer's allocation.
func WholeBuffer(buffer int64) int64 {
	return buffers.made(buffers.get(buffer).Whole())
}

// BufferSharing returns two bits: 1 if a buffer's allocation has other buffers, 2 if it is exposed.
func BufferSharing(buffer int64) int64 {
	others, exposed := buffers.get(buffer).Sharing()
	return truth(others, nil) | truth(exposed, nil)<<1
}

// BufferAddressed returns 1 if the address of a buffer's allocation has been read.
func BufferAddressed(buffer int64) int64 {
	return truth(buffers.get(buffer).Addressed(), nil)
}
