// Package ipc connects the processes of one user on one machine. It knows no device.
//
// A process that offers something listens on a Unix socket in the abstract namespace, which leaves no file
// behind. A [Handle] names that socket and an offer, and the importer fetches the offer's descriptors there.
// From then on the kernel keeps the memory, and the two need each other no more.
//
// No wait outlasts the process that is waited for. A [Ticket] is waited for on a connection, which ends
// with its process, and the records of an [Event] stand under file locks, which do too.
package ipc
