package cuda

/*
#include "call.h"

typedef struct {
  int type;
  size_t before, after;
} NodeFacts;
static NodeFacts describe_node(Handle node) {
  NodeFacts facts = {.type = -1};
  CU(cuGraphNodeGetType)(node, &facts.type);
  CU(cuGraphNodeGetDependencies)(node, NULL, &facts.before);
  CU(cuGraphNodeGetDependentNodes)(node, NULL, &facts.after);
  return facts;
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

// NodeType is a CUgraphNodeType, or -1 if the driver does not tell.
type NodeType int

// The types that callers tell apart.
const (
	KernelNode NodeType = C.NODE_KERNEL
	CopyNode   NodeType = C.NODE_COPY
	EmptyNode  NodeType = C.NODE_EMPTY
)

// Describe returns the node's type, and how many edges end and start at it.
func (n Node) Describe() (kind NodeType, before, after int) {
	facts := C.describe_node(C.Handle(n))
	return NodeType(facts._type), int(facts.before), int(facts.after)
}

// NodeArguments returns the bytes of each argument of a kernel node, of the addresses and sizes of a
// copy or a memset, and of all those in a child graph. A kernel's need CUDA 12.4.
func (c Context) NodeArguments(n Node) (arguments [][]byte, status Status) {
	context, node := C.Handle(c), C.Handle(n)
	var words [4]C.Handle
	switch kind, _, _ := n.Describe(); kind {
	case -1:
		return nil, C.STATUS_INVALID_VALUE
	case KernelNode:
		for index := C.size_t(0); ; index++ {
			found := C.kernel_argument(context, node, index)
			if found.bytes == nil {
				return arguments, Status(found.status)
			}
			arguments = append(arguments, C.GoBytes(unsafe.Pointer(found.bytes), C.int(found.size)))
		}
	case C.NODE_CHILD:
		var child C.Handle
		if status = Status(C.guarded_cuGraphChildGraphNodeGetGraph(context, node, &child)); status != OK {
			return nil, status
		}
		return c.TemplateArguments(Template(child), 0)
	case CopyNode:
		var p C.CopyParams
		status = Status(C.guarded_cuGraphMemcpyNodeGetParams(context, node, &p))
		words = [...]C.Handle{startOf(&p.src), startOf(&p.dst), p.width, p.height}
	case C.NODE_MEMSET:
		var p C.MemsetParams
		status = Status(C.guarded_cuGraphMemsetNodeGetParams(context, node, &p))
		words = [...]C.Handle{p.address, C.Handle(p.value), p.width, p.height}
	}
	for _, word := range words {
		arguments = append(arguments, binary.NativeEndian.AppendUint64(nil, uint64(word)))
	}
	return arguments, status
}

func startOf(side *C.CopySide) C.Handle {
	if side.memory_type == C.MEMORY_TYPE_HOST {
		return side.host
	}
	return side.address
}

// TemplateArguments is NodeArguments for t's nodes, in the order of their making, from the first given.
func (c Context) TemplateArguments(t Template, first int) (arguments [][]byte, status Status) {
	nodes, status := c.Nodes(t, first)
	for i := first; i < len(nodes) && status == OK; i++ {
		var more [][]byte
		more, status = c.NodeArguments(nodes[i])
		arguments = append(arguments, more...)
	}
	return arguments, status
}
