#include "graph.h"

#include <string.h>

// A setter's first argument is its condition, which exists only once the building has begun.
static unsigned char* arguments_of(const Step* step, unsigned char* args, const Built* built) {
  unsigned char* own = args + step->first_arg;
  if (step->kind == STEP_SETTER) memcpy(own, &built[step->condition].handle, sizeof(Handle));
  return own;
}

// KERNEL_PARAMS declares a step's parameters, and the arrays that they point to.
#define KERNEL_PARAMS(name, step, args, offsets, built)                                   \
  unsigned char* own = arguments_of(step, args, built);                                   \
  PACKED_ARGUMENTS(extra, own, step->arg_size);                                           \
  ARGUMENT_ADDRESSES(addresses, own, offsets + step->first_offset, step->offset_count);   \
  KernelParams name = kernel_params(step, addresses, extra)

static KernelParams kernel_params(const Step* step, void** addresses, void** extra) {
  KernelParams params = {.function = step->object, .shared_memory = step->shared_memory};
  if (step->offset_count) {
    params.params = addresses;
  } else {
    params.extra = extra;
  }
  memcpy(params.grid, step->grid, sizeof params.grid);
  memcpy(params.block, step->block, sizeof params.block);
  return params;
}

static int set_grouping(Handle node, Grouping grouping) {
  LaunchAttribute attributes[GROUPING_ATTRIBUTES];
  unsigned count = grouping_attributes(grouping, attributes);
  for (unsigned i = 0; i < count; i++)
    TRY(CU(cuGraphKernelNodeSetAttribute)(node, attributes[i].id, attributes[i].value));
  return STATUS_OK;
}

static int add_conditional(Handle context, Handle graph, const Step* step, const Handle* after, Built* built) {
  ConditionalParams params = {
      .node_type = NODE_CONDITIONAL,
      .condition = built[step->condition].handle,
      .conditional_type = step->kind == STEP_IF ? CONDITIONAL_IF : CONDITIONAL_WHILE,
      .body_count = 1,
      .context = context,
  };
  TRY(IF_PRESENT(cuGraphAddNode, &built[step->index].handle, graph, after, step->edge_count, &params));
  built[step->index].body = params.bodies[0];
  return STATUS_OK;
}

static int add_step(Handle context, Handle graph, const Step* step, const Handle* after, unsigned char* args,
                    const uint32_t* offsets, Built* built) {
  Handle* node = &built[step->index].handle;
  size_t count = step->edge_count;
  switch (step->kind) {
    case STEP_KERNEL:
    case STEP_SETTER: {
      KERNEL_PARAMS(params, step, args, offsets, built);
      if (!step->programmatic)
        return CU(cuGraphAddKernelNode_v2)(node, graph, after, count, &params) ?: set_grouping(*node, step->grouping);
      EdgeData edge = {.from_port = KERNEL_PORT_PROGRAMMATIC, .type = DEPENDENCY_PROGRAMMATIC};
      TRY(CU(cuGraphAddKernelNode_v2)(node, graph, NULL, 0, &params));
      return IF_PRESENT(cuGraphAddDependencies_v2, graph, after, node, &edge, 1);
    }
    case STEP_COPY: return CU(cuGraphAddMemcpyNode)(node, graph, after, count, &step->copy, context);
    case STEP_MEMSET: return CU(cuGraphAddMemsetNode)(node, graph, after, count, &step->fill, context);
    case STEP_EVENT: return CU(cuGraphAddEventRecordNode)(node, graph, after, count, step->object);
    case STEP_CHILD: return CU(cuGraphAddChildGraphNode)(node, graph, after, count, step->object);
    case STEP_CONDITION: return IF_PRESENT(cuGraphConditionalHandleCreate, node, graph, context, 0, 0);
    case STEP_IF:
    case STEP_WHILE: return add_conditional(context, graph, step, after, built);
    default: return CU(cuGraphAddEmptyNode)(node, graph, after, count);
  }
}

static int build(Handle context, const Step* steps, size_t count, Handle* edges, unsigned char* args,
                 const uint32_t* offsets, Built* built, Handle* graph, Handle* executable) {
  TRY(CU(cuGraphCreate)(graph, 0));
  for (const Step* step = steps; step < steps + count; step++) {
    Handle* after = step->edge_count ? edges + step->first_edge : NULL;
    for (size_t i = 0; i < step->edge_count; i++) after[i] = built[after[i]].handle;
    Handle parent = step->parent < 0 ? *graph : built[step->parent].body;
    TRY(IN_CONTEXT(step->context, add_step(step->context ?: context, parent, step, after, args, offsets, built)));
  }
  return CU(cuGraphInstantiateWithFlags)(executable, *graph, 0);
}

int xpu_build_graph(Handle context, const Step* steps, size_t count, Handle* edges, unsigned char* args,
                    const uint32_t* offsets, Built* built, Handle* graph, Handle* executable) {
  int status = GUARDED(context, build(context, steps, count, edges, args, offsets, built, graph, executable));
  if (status != STATUS_OK) xpu_destroy_graph(context, *graph, *executable);
  return status;
}

static int update_step(Handle context, Handle executable, const Step* step, unsigned char* args,
                       const uint32_t* offsets, const Built* built) {
  Handle node = built[step->index].handle;
  switch (step->kind) {
    case STEP_KERNEL:
    case STEP_SETTER: {
      KERNEL_PARAMS(params, step, args, offsets, built);
      return CU(cuGraphExecKernelNodeSetParams_v2)(executable, node, &params);
    }
    case STEP_COPY: return CU(cuGraphExecMemcpyNodeSetParams)(executable, node, &step->copy, context);
    case STEP_MEMSET: return CU(cuGraphExecMemsetNodeSetParams)(executable, node, &step->fill, context);
    case STEP_EVENT: return CU(cuGraphExecEventRecordNodeSetEvent)(executable, node, step->object);
    default: return STATUS_OK;
  }
}

static int update(Handle context, Handle executable, const Step* steps, size_t count, unsigned char* args,
                  const uint32_t* offsets, const Built* built) {
  for (const Step* step = steps; step < steps + count; step++)
    TRY(IN_CONTEXT(step->context, update_step(step->context ?: context, executable, step, args, offsets, built)));
  return STATUS_OK;
}

int xpu_update_graph(Handle context, Handle executable, const Step* steps, size_t count, unsigned char* args,
                     const uint32_t* offsets, const Built* built) {
  return GUARDED(context, update(context, executable, steps, count, args, offsets, built));
}

static int destroy(Handle graph, Handle executable) {
  int first = executable ? CU(cuGraphExecDestroy)(executable) : STATUS_OK;
  int second = graph ? CU(cuGraphDestroy)(graph) : STATUS_OK;
  return first != STATUS_OK ? first : second;
}

int xpu_destroy_graph(Handle context, Handle graph, Handle executable) {
  return GUARDED(context, destroy(graph, executable));
}
