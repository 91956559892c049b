package cuda

/*
#cgo nocallback query_event
#include <stdio.h>
#include "call.h"

static Result create_event(Handle context, unsigned flags) {
  Result r = {0};
  r.status = IN_CONTEXT(context, CU(cuEventCreate)(&r.value, flags));
  return r;
}

static int query_event(Handle context, Handle event) {
  return BY_HANDLE(context, event, RELAXED(CU(cuEventQuery)(event)));
}
static int flush_output(Handle context, Handle event) {
  int status = GUARDED(context, CU(cuEventSynchronize)(event));
  fflush(stdout);
  return status;
}
*/
import "C"

// Event is a CUevent.
type Event uintptr

// EventFlags says what an event is for.
type EventFlags uint32

// The kinds of event. For a blocking one SynchronizeEvent sleeps until an interrupt.
const (
	TimingEvent   EventFlags = 0
	PlainEvent    EventFlags = C.EVENT_DISABLE_TIMING
	BlockingEvent EventFlags = C.EVENT_BLOCKING_SYNC | C.EVENT_DISABLE_TIMING
)

// NewEvent creates an event.
func (c Context) NewEvent(flags EventFlags) (Event, Status) {
	r := C.create_event(C.Handle(c), C.unsigned(flags))
	return Event(r.value), Status(r.status)
}

// SynchronizeEvent waits for e, and cannot be interrupted.
func (c Context) SynchronizeEvent(e Event) Status {
	return Status(C.guarded_cuEventSynchronize(C.Handle(c), C.Handle(e)))
}

// DestroyEvent releases e.
func (c Context) DestroyEvent(e Event) Status {
	return Status(C.guarded_cuEventDestroy_v2(C.Handle(c), C.Handle(e)))
}

// QueryEvent returns NotReady until e's current record has finished.
func (c Context) QueryEvent(e Event) Status { return Status(C.query_event(C.Handle(c), C.Handle(e))) }

// FlushOutput prints what kernels have printed before e, which has finished. CUDA promises that
// of a synchronization, and not of a query.
func (c Context) FlushOutput(e Event) Status { return Status(C.flush_output(C.Handle(c), C.Handle(e))) }

// Elapsed returns the milliseconds between two finished timing events.
func (c Context) Elapsed(start, end Event) (float64, Status) {
	var milliseconds C.float
	status := Status(C.guarded_cuEventElapsedTime(C.Handle(c), &milliseconds, C.Handle(start), C.Handle(end)))
	return float64(milliseconds), status
}
