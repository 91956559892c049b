// Package timeslice keeps Go's scheduler from fighting a thread that calls in from C all the time.
//
// Such calls never pass through the scheduler, so after 10 ms its monitor takes them for one
// goroutine that overran its slice. It then takes the thread's processor away at every look, and
// each next call has to wake the monitor again. On a virtual machine that made a PyTorch training
// step on our allocator 15% slower. runtime.Gosched would end it, but only by waking two threads.
//
// So this package advances the counter that the monitor reads. That depends on the runtime's private
// layout, so it takes the build tag timeslice, the linker's -checklinkname=0, and a release of Go whose
// source was checked. Otherwise it does nothing.
package timeslice
