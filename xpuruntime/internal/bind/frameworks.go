package bind

// RecordForeign has a graph's open capture record other libraries' work on a stream.
func RecordForeign(graph, stream int64) int64 {
	return statusOf(graphs.get(graph).RecordForeign(streams.get(stream)))
}

// PauseForeign ends the driver capture behind a graph's open capture.
func PauseForeign(graph int64) int64 {
	return statusOf(graphs.get(graph).PauseForeign())
}

// ForeignOperations returns how many operations of other libraries a graph has recorded.
func ForeignOperations(graph int64) int64 {
	return number(graphs.get(graph).ForeignOperations())
}

// ForeignArguments replies with what other libraries' operations in an open capture were given.
func ForeignArguments(graph, first int64) int64 {
	return reply(graphs.get(graph).ForeignArguments(int(first)))
}

// BeginEmptyCapture begins a driver capture on a stream that holds nothing.
func BeginEmptyCapture(stream int64) int64 {
	return statusOf(streams.get(stream).BeginDecoy())
}

// IsExported returns 1 if a stream's handle has been read.
func IsExported(stream int64) int64 {
	return truth(streams.get(stream).Lent(), nil)
}
