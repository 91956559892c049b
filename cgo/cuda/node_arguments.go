package cuda

/*
#include "call.h"

enum { NODE_KERNEL = 0, NODE_COPY = 1, NODE_MEMSET = 2, NODE_CHILD = 4 };

static Result node_type(Handle context, Handle node) {
  int type = 0;
  int status = GUARDED(context, CU(cuGraphNodeGetType)(node, &type));
  return (Result){status, type};
}
static Result child_graph(Handle context, Handle node) {
  Result r = {0};
  r.status = GUARDED(context, CU(cuGraphChildGraphNodeGetGraph)(node, &r.value));
  return r;
}
static int copy_node(Handle context, Handle node, Handle words[4]) {
  CopyParams p = {0};
  TRY(GUARDED(context, CU(cuGraphMemcpyNodeGetParams)(node, &p)));
  words[0] = p.src.memory_type == MEMORY_TYPE_HOST ? p.src.host : p.src.address;
  words[1] = p.dst.memory_type == MEMORY_TYPE_HOST ? p.dst.host : p.dst.address;
  words[2] = p.width, words[3] = p.height;
  return STATUS_OK;
}
static int memset_node(Handle context, Handle node, Handle words[4]) {
  MemsetParams p = {0};
  TRY(GUARDED(context, CU(cuGraphMemsetNodeGetParams)(node, &p)));
  words[0] = p.address, words[1] = p.value, words[2] = p.width, words[3] = p.height;
  return STATUS_OK;
}

typedef struct {
  int status;
  const char* bytes; // NULL past the last one; the node owns them
  size_t size;
} NodeArgument;

static int find_argument(Handle node, size_t index, NodeArgument* found) {
  KernelParams p = {0};
  size_t offset = 0;
  TRY(CU(cuGraphKernelNodeGetParams_v2)(node, &p));
  int status = p.function ? IF_PRESENT(cuFuncGetParamInfo, p.function, index, &offset, &found->size)
                          : IF_PRESENT(cuKernelGetParamInfo, p.kernel, index, &offset, &found->size);
  if (status != STATUS_OK) return status == STATUS_INVALID_VALUE ? STATUS_OK : status;
  if (p.params) found->bytes = p.params[index];
  for (void** item = p.extra; item && *item != (void*)LAUNCH_END; item += 2)
    if (*item == (void*)LAUNCH_BUFFER_POINTER) found->bytes = (const char*)item[1] + offset;
  return STATUS_OK;
}
static NodeArgument kernel_argument(Handle context, Handle node, size_t index) {
  NodeArgument argument = {0};
  argument.status = GUARDED(context, find_argument(node, index, &argument));
  return argument;
}
*/
import "C"

import (
	"encoding/binary"
	"unsafe"
)

// NodeArguments returns the bytes of each argument of a kernel node, of the addresses and sizes of a
// copy or a memset, and of all those in a child graph. A kernel's need CUDA 12.4.
func (c Context) NodeArguments(n Node) (arguments [][]byte, status Status) {
	context, node := C.Handle(c), C.Handle(n)
	kind := C.node_type(context, node)
	if status = Status(kind.status); status != OK {
		return nil, status
	}
	var words [4]C.Handle
	switch kind.value {
	case C.NODE_KERNEL:
		for index := C.size_t(0); ; index++ {
			found := C.kernel_argument(context, node, index)
			if found.bytes == nil {
				return arguments, Status(found.status)
			}
			arguments = append(arguments, C.GoBytes(unsafe.Pointer(found.bytes), C.int(found.size)))
		}
	case C.NODE_CHILD:
		child := C.child_graph(context, node)
		if status = Status(child.status); status != OK {
			return nil, status
		}
		return c.TemplateArguments(Template(child.value), 0)
	case C.NODE_COPY:
		status = Status(C.copy_node(context, node, &words[0]))
	case C.NODE_MEMSET:
		status = Status(C.memset_node(context, node, &words[0]))
	}
	for _, word := range words {
		arguments = append(arguments, binary.NativeEndian.AppendUint64(nil, uint64(word)))
	}
	return arguments, status
}

// TemplateArguments is NodeArguments for t's nodes, in the order of their making, from the first given.
func (c Context) TemplateArguments(t Template, first int) (arguments [][]byte, status Status) {
	count, status := c.CountNodes(t)
	if status != OK || count <= first {
		return nil, status
	}
	nodes, status := c.Nodes(t, count)
	for i := first; i < len(nodes) && status == OK; i++ {
		var more [][]byte
		more, status = c.NodeArguments(nodes[i])
		arguments = append(arguments, more...)
	}
	return arguments, status
}
