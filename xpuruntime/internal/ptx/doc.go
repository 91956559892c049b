// Package ptx cuts one kernel out of the PTX that NVRTC wrote, and makes it safe to launch before the
// kernel that it depends on has finished.
//
// The result is a module of its own, in which every thread begins with griddepcontrol.wait. That orders
// only coherent loads, so the others are made coherent. A kernel is refused if it reads memory in a way
// that has no coherent form, or if a second copy of its code could behave otherwise than the first.
package ptx
