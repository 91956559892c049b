// Package transfer moves bytes between buffers, devices and the host's arrays, or hands them over in
// place, as a host view or an export.
//
// A copy that the driver cannot make is a host operation in the stream's order. Reads, views and
// exports belong to no stream, and wait for the uses that package memory has recorded.
package transfer
