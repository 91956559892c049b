// Package extalloc serves other libraries' allocators from the runtime's pool.
//
// Their work is not on our timelines. So a block that they free serves its own stream at once, and any
// other only after a fence of the whole device. A block that one of their graphs may replay stays in
// that graph's pool until the graph is gone.
//
// Such a block waits on a timeline of its own (timeline.go), whose operations are those fences. One
// is placed only where the pool would otherwise grow or wait.
package extalloc
