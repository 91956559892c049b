// Package timeline holds what a profile recorded, sums it up and writes it as a trace.
//
// A Span is one operation's time on a Lane, which is a stream or a thread of the host. The trace is in
// Chrome's trace event format.
package timeline
