package cuda

/*
#include <stdlib.h>

#include "call.h"

static Result capture_graph(Handle context, Handle stream) {
  Result r = {0};
  int state = 0;
  r.status = IN_CONTEXT(context, CU(cuStreamGetCaptureInfo_v2)(stream, &state, NULL, &r.value, NULL, NULL));
  if (r.status == STATUS_OK && state != CAPTURE_ACTIVE) r.status = STATUS_CAPTURE_INVALIDATED;
  return r;
}
static uint64_t capture_id(Handle context, Handle stream) {
  uint64_t id = 0;
  int state = 0;
  int status = IN_CONTEXT(context, CU(cuStreamGetCaptureInfo_v2)(stream, &state, &id, NULL, NULL, NULL));
  return status == STATUS_OK && state == CAPTURE_ACTIVE ? id : 0;
}

// A watch is a count of its two owners, we and the driver. The driver lets go on a thread of its own.
static void drop_watch(void* owners) {
  if (__atomic_sub_fetch((int*)owners, 1, __ATOMIC_ACQ_REL) == 0) free(owners);
}
static int watch_owners(int* owners) { return __atomic_load_n(owners, __ATOMIC_ACQUIRE); }
static int attach_watch(Handle graph, int* owners) {
  Handle object = 0;
  TRY(CU(cuUserObjectCreate)(&object, owners, drop_watch, 1, USER_OBJECT_NO_DESTRUCTOR_SYNC));
  *owners = 2;
  int status = CU(cuGraphRetainUserObject)(graph, object, 1, 0);
  CU(cuUserObjectRelease)(object, 1);
  return status;
}
static int watch_graph(Handle context, Handle graph, int* owners) {
  *owners = 1;
  return GUARDED(context, attach_watch(graph, owners));
}

static int add_empty_tail(Handle stream, Handle graph) {
  Handle node = 0;
  TRY(CU(cuGraphAddEmptyNode)(&node, graph, NULL, 0));
  return CU(cuStreamUpdateCaptureDependencies)(stream, &node, 1, CAPTURE_SET_DEPENDENCIES);
}
static int capture_empty_node(Handle context, Handle stream, Handle graph) {
  return GUARDED(context, add_empty_tail(stream, graph));
}
static int clone_and_find(Handle* clone, Handle graph, Handle* nodes, size_t count) {
  TRY(CU(cuGraphClone)(clone, graph));
  for (size_t i = 0; i < count; i++) TRY(CU(cuGraphNodeFindInClone)(&nodes[i], nodes[i], *clone));
  return STATUS_OK;
}
static Result clone_graph(Handle context, Handle graph, Handle* nodes, size_t count) {
  Result r = {0};
  r.status = GUARDED(context, clone_and_find(&r.value, graph, nodes, count));
  return r;
}
static int destroy_each(const Handle* nodes, size_t count) {
  for (size_t i = 0; i < count; i++) TRY(CU(cuGraphDestroyNode)(nodes[i]));
  return STATUS_OK;
}
static int destroy_nodes(Handle context, const Handle* nodes, size_t count) {
  return GUARDED(context, destroy_each(nodes, count));
}
*/
import "C"

import "unsafe"

// Template is a CUgraph: nodes that cannot run until they are part of a [Graph].
type Template uintptr

// Node is a node of a Template.
type Node uintptr

func cNodes(nodes []Node) *C.Handle { return (*C.Handle)(unsafe.Pointer(unsafe.SliceData(nodes))) }

// BeginCapture has the driver record s, in the mode that restricts no thread.
func (c Context) BeginCapture(s Stream) Status {
	return Status(C.guarded_cuStreamBeginCapture_v2(C.Handle(c), C.Handle(s), C.CAPTURE_MODE_RELAXED))
}

// EndCapture ends the capture that began on s, even if it fails.
func (c Context) EndCapture(s Stream) (Template, Status) {
	var out C.Handle
	return stored[Template](&out, C.guarded_cuStreamEndCapture(C.Handle(c), C.Handle(s), &out))
}

// Captured returns what the capture of s has so far. It fails unless the capture is open and valid.
func (c Context) Captured(s Stream) (Template, Status) {
	r := C.capture_graph(C.Handle(c), C.Handle(s))
	return Template(r.value), Status(r.status)
}

// CaptureID returns what tells the capture of s from all others, or 0 if it has no valid one.
func (c Context) CaptureID(s Stream) uint64 { return uint64(C.capture_id(C.Handle(c), C.Handle(s))) }

// A Watch tells when a template is gone, with every copy and executable form, and their replays.
type Watch struct{ owners *C.int }

// WatchTemplate starts a watch on t.
func (c Context) WatchTemplate(t Template) (*Watch, Status) {
	owners := (*C.int)(C.malloc(C.sizeof_int))
	if status := Status(C.watch_graph(C.Handle(c), C.Handle(t), owners)); status != OK {
		C.drop_watch(unsafe.Pointer(owners))
		return nil, status
	}
	return &Watch{owners}, OK
}

// Gone reports whether the template is gone. One goroutine at a time may ask.
func (w *Watch) Gone() bool {
	if w.owners != nil && C.watch_owners(w.owners) == 1 {
		C.drop_watch(unsafe.Pointer(w.owners))
		w.owners = nil
	}
	return w.owners == nil
}

// CaptureEmptyNode gives the new capture t of s a node that does nothing.
func (c Context) CaptureEmptyNode(s Stream, t Template) Status {
	return Status(C.capture_empty_node(C.Handle(c), C.Handle(s), C.Handle(t)))
}

// CountNodes returns how many nodes t has.
func (c Context) CountNodes(t Template) (int, Status) {
	var count C.size_t
	return stored[int](&count, C.guarded_cuGraphGetNodes(C.Handle(c), C.Handle(t), nil, &count))
}

// Nodes returns t's nodes. The driver visits all of them even to count them, so it is quicker to
// start from a guess of their number.
func (c Context) Nodes(t Template, guess int) ([]Node, Status) {
	for room := guess + 64; ; room *= 2 {
		nodes, count := make([]Node, room), C.size_t(room)
		status := Status(C.guarded_cuGraphGetNodes(C.Handle(c), C.Handle(t), cNodes(nodes), &count))
		if status != OK || int(count) < room {
			return nodes[:min(int(count), room)], status
		}
	}
}

// Clone copies t, and replaces each of nodes by its copy.
func (c Context) Clone(t Template, nodes []Node) (Template, Status) {
	r := C.clone_graph(C.Handle(c), C.Handle(t), cNodes(nodes), C.size_t(len(nodes)))
	if Status(r.status) != OK && r.value != 0 {
		c.DestroyTemplate(Template(r.value))
	}
	return Template(r.value), Status(r.status)
}

// DestroyNodes removes nodes, and their edges, from their template.
func (c Context) DestroyNodes(nodes []Node) Status {
	return Status(C.destroy_nodes(C.Handle(c), cNodes(nodes), C.size_t(len(nodes))))
}

// DestroyTemplate releases t.
func (c Context) DestroyTemplate(t Template) Status {
	return Status(C.guarded_cuGraphDestroy(C.Handle(c), C.Handle(t)))
}
