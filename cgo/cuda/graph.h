// A graph as flat arrays, so that one call builds or updates all of it.
#pragma once

#include "call.h"

enum {
  STEP_EMPTY,
  STEP_KERNEL,
  STEP_COPY,
  STEP_MEMSET,
  STEP_EVENT,
  STEP_CHILD,
  STEP_CONDITION,
  STEP_SETTER,
  STEP_IF,
  STEP_WHILE,
};

typedef struct {
  int kind;
  int index;       // its place in the array of Built
  int parent;      // the conditional step whose body holds it, or -1
  int condition;   // the STEP_CONDITION of a setter or a conditional step
  Handle context;  // where it runs, or 0 for the graph's
  size_t first_edge, edge_count;
  _Bool programmatic;  // of a kernel's only edge

  Handle object;  // a function, an event or a child graph
  unsigned grid[3], block[3], shared_memory;
  Grouping grouping;
  size_t first_arg, arg_size;
  size_t first_offset, offset_count;  // of arguments that go by address
  CopyParams copy;
  MemsetParams fill;
} Step;

typedef struct {
  Handle handle;  // of the node or the condition
  Handle body;
} Built;

// On entry edges holds the indices of steps; they are replaced by those steps' nodes.
int xpu_build_graph(Handle context, const Step* steps, size_t count, Handle* edges, unsigned char* args,
                    const uint32_t* offsets, Built* built, Handle* graph, Handle* executable);
int xpu_update_graph(Handle context, Handle executable, const Step* steps, size_t count, unsigned char* args,
                     const uint32_t* offsets, const Built* built);
int xpu_destroy_graph(Handle context, Handle graph, Handle executable);
