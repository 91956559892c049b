// Package graph records work, builds it into a driver's graph, and replays that.
//
// The runtime keeps a capture itself, as a list of nodes, so nothing else in the process can spoil it.
// Each stream in the capture has a tail: the nodes that its next one follows. Memory that is both
// allocated and freed in a capture is a temporary, and gets its place in the [Pool]'s arena at the end.
// The streams may be of several devices of one backend. Each node runs on its stream's.
//
// Other libraries' work goes straight to the driver. For that a driver capture runs beside ours, and
// what it has gained is flushed into a child graph before each node of our own.
//
// Methods that the public package only forwards are documented there.
//
// There is a driver capture only while a stream of the capture is exported, or PyTorch or CuPy is
// in use. It is relaxed, and begins on a non-blocking origin stream that the exported ones join. If
// it gains nothing, the result is a plain graph. CuPy, Triton and compiled code tell nobody which
// arrays they use, so the addresses in their nodes' parameters are read (digest.go), and Python
// finds and keeps the arrays that those point into.
package graph
