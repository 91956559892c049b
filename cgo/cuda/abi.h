// The parts of the CUDA driver's ABI that we use. Handles and device addresses are plain
// integers here, which are passed as pointers are.
#pragma once

#include <stddef.h>
#include <stdint.h>

typedef uintptr_t Handle;

enum {
  STATUS_OK = 0,
  STATUS_INVALID_VALUE = 1,
  STATUS_OUT_OF_MEMORY = 2,
  STATUS_INVALID_CONTEXT = 201,
  STATUS_NEEDS_NEWER_DRIVER = 36,
  STATUS_PEER_ALREADY_ENABLED = 704,
  STATUS_CAPTURE_INVALIDATED = 901,
  STATUS_LIMIT = 4096,  // above every status, and below every handle of a context
  STREAM_LEGACY = 1,
  STREAM_NON_BLOCKING = 1,
  EVENT_BLOCKING_SYNC = 1,
  EVENT_DISABLE_TIMING = 2,
  CAPTURE_MODE_RELAXED = 2,
  CAPTURE_ACTIVE = 1,
  USER_OBJECT_NO_DESTRUCTOR_SYNC = 1,
  CAPTURE_SET_DEPENDENCIES = 1,
  WAIT_VALUE_GEQ = 0,
  HOST_PORTABLE_AND_MAPPED = 3,
  MANAGED_ATTACH_GLOBAL = 1,
  MEMORY_TYPE_HOST = 1,
  MEMORY_TYPE_DEVICE = 2,
  MEMORY_TYPE_UNIFIED = 4,
  POINTER_MEMORY_TYPE = 2,
  POINTER_DEVICE_POINTER = 3,
  POINTER_IS_MANAGED = 8,
  POINTER_DEVICE_ORDINAL = 9,
  POINTER_ACCESS_FLAGS = 16,
  ALLOCATION_PINNED = 1,
  HANDLE_DESCRIPTOR = 1,
  DEVICE_HAS_DESCRIPTORS = 103,
  LOCATION_DEVICE = 1,
  ACCESS_READ_WRITE = 3,
  TENSOR_NOT_INTERLEAVED = 0,
  TENSOR_L2_PROMOTION_128 = 2,
  LAUNCH_COOPERATIVE = 2,
  LAUNCH_CLUSTER = 4,
  LAUNCH_END = 0,
  LAUNCH_BUFFER_POINTER = 1,
  LAUNCH_BUFFER_SIZE = 2,
  JIT_ERROR_LOG = 5,
  JIT_ERROR_LOG_SIZE = 6,
  FUNCTION_MAX_THREADS = 0,
  FUNCTION_SHARED_BYTES = 1,
  FUNCTION_LOCAL_BYTES = 3,
  FUNCTION_MAX_DYNAMIC_SHARED_BYTES = 8,
  FUNCTION_NON_PORTABLE_CLUSTERS = 14,
  LIMIT_STACK_SIZE = 0,
  NODE_KERNEL = 0,
  NODE_COPY = 1,
  NODE_MEMSET = 2,
  NODE_CHILD = 4,
  NODE_EMPTY = 5,
  NODE_CONDITIONAL = 13,
  CONDITIONAL_IF = 0,
  CONDITIONAL_WHILE = 1,
  LAUNCH_PROGRAMMATIC_SERIALIZATION = 6,
  KERNEL_PORT_PROGRAMMATIC = 1,
  DEPENDENCY_PROGRAMMATIC = 1,
};

typedef struct {
  size_t x, y, z, level;
  int memory_type;
  Handle host, address, array;
  Handle context;  // of a copy between devices, and otherwise 0
  size_t pitch, height;
} CopySide;

typedef struct {
  CopySide src, dst;
  size_t width, height, depth;
} CopyParams;

typedef struct {
  Handle address;
  size_t pitch;
  unsigned value, element_size;
  size_t width, height;
} MemsetParams;

typedef struct {
  Handle function;
  unsigned grid[3], block[3], shared_memory;
  void **params, **extra;
  Handle kernel, context;
} KernelParams;

typedef struct {
  int id;
  _Alignas(8) int value[16];
} LaunchAttribute;

typedef struct {
  unsigned grid[3], block[3], shared_memory;
  Handle stream;
  const LaunchAttribute* attributes;
  unsigned attribute_count;
} LaunchConfig;

typedef struct { unsigned char from_port, to_port, type, reserved[5]; } EdgeData;

typedef struct {
  int node_type, reserved0[3];
  Handle condition;
  int conditional_type;
  unsigned body_count;
  Handle* bodies;
  Handle context;
  long long reserved1[26];
} ConditionalParams;

typedef struct {
  int allocation_type, handle_types, location_type, device;
  Handle win32_metadata;
  unsigned char compression, rdma_capable, reserved[6];
} AllocationParams;

typedef struct { int location_type, device, access; } AccessParams;

typedef struct { _Alignas(128) uint64_t opaque[16]; } TensorMap;

// Each entry is an exported name, whose suffix fixes the prototype for good, and its parameters.
// Every driver from CUDA 12.0 has these.
#define REQUIRED_FUNCTIONS(X)                                                                  \
  GUARDED_FUNCTIONS(X)                                                                         \
  X(cuInit, unsigned)                                                                          \
  X(cuDriverGetVersion, int*)                                                                  \
  X(cuGetErrorName, int, const char**)                                                         \
  X(cuGetErrorString, int, const char**)                                                       \
  X(cuDeviceGetCount, int*)                                                                    \
  X(cuDeviceGet, int*, int)                                                                    \
  X(cuDeviceGetUuid_v2, char*, int)                                                            \
  X(cuDeviceGetName, char*, int, int)                                                          \
  X(cuDeviceGetAttribute, int*, int, int)                                                      \
  X(cuDeviceTotalMem_v2, size_t*, int)                                                         \
  X(cuDevicePrimaryCtxRetain, Handle*, int)                                                    \
  X(cuDevicePrimaryCtxGetState, int, unsigned*, int*)                                          \
  X(cuDeviceCanAccessPeer, int*, int, int)                                                     \
  X(cuCtxEnablePeerAccess, Handle, unsigned)                                                   \
  X(cuCtxGetCurrent, Handle*)                                                                  \
  X(cuCtxPushCurrent_v2, Handle)                                                               \
  X(cuCtxPopCurrent_v2, Handle*)                                                               \
  X(cuCtxSynchronize, void)                                                                    \
  X(cuCtxGetLimit, size_t*, int)                                                               \
  X(cuCtxSetLimit, int, size_t)                                                                \
  X(cuThreadExchangeStreamCaptureMode, int*)                                                   \
  X(cuStreamCreateWithPriority, Handle*, unsigned, int)                                        \
  X(cuStreamGetCtx, Handle, Handle*)                                                           \
  X(cuStreamGetFlags, Handle, unsigned*)                                                       \
  X(cuStreamGetPriority, Handle, int*)                                                         \
  X(cuStreamQuery, Handle)                                                                     \
  X(cuStreamIsCapturing, Handle, int*)                                                         \
  X(cuStreamGetCaptureInfo_v2, Handle, int*, uint64_t*, Handle*, const Handle**, size_t*)      \
  X(cuStreamUpdateCaptureDependencies, Handle, Handle*, size_t, unsigned)                      \
  X(cuStreamWaitEvent, Handle, Handle, unsigned)                                               \
  X(cuStreamWaitValue32_v2, Handle, Handle, uint32_t, unsigned)                                \
  X(cuEventCreate, Handle*, unsigned)                                                          \
  X(cuEventRecord, Handle, Handle)                                                             \
  X(cuEventQuery, Handle)                                                                      \
  X(cuMemGetAllocationGranularity, size_t*, const AllocationParams*, int)                      \
  X(cuMemCreate, Handle*, size_t, const AllocationParams*, uint64_t)                           \
  X(cuMemRetainAllocationHandle, Handle*, Handle)                                              \
  X(cuMemExportToShareableHandle, int*, Handle, int, uint64_t)                                 \
  X(cuMemImportFromShareableHandle, Handle*, intptr_t, int)                                    \
  X(cuMemRelease, Handle)                                                                      \
  X(cuMemMap, Handle, size_t, size_t, Handle, uint64_t)                                        \
  X(cuMemSetAccess, Handle, size_t, const AccessParams*, size_t)                               \
  X(cuPointerGetAttributes, unsigned, int*, void**, Handle)                                    \
  X(cuMemcpyAsync, Handle, Handle, size_t, Handle)                                             \
  X(cuMemcpyPeerAsync, Handle, Handle, Handle, Handle, size_t, Handle)                         \
  X(cuMemcpyHtoDAsync_v2, Handle, const void*, size_t, Handle)                                 \
  X(cuMemcpy3DAsync_v2, const CopyParams*, Handle)                                             \
  X(cuMemcpy3DPeerAsync, const CopyParams*, Handle)                                            \
  X(cuMemsetD8Async, Handle, unsigned char, size_t, Handle)                                    \
  X(cuMemsetD16Async, Handle, unsigned short, size_t, Handle)                                  \
  X(cuMemsetD32Async, Handle, unsigned, size_t, Handle)                                        \
  X(cuModuleLoadDataEx, Handle*, const void*, unsigned, int*, void**)                          \
  X(cuModuleGetFunction, Handle*, Handle, const char*)                                         \
  X(cuFuncGetAttribute, int*, int, Handle)                                                     \
  X(cuFuncSetAttribute, Handle, int, int)                                                      \
  X(cuLaunchKernel, Handle, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,        \
    unsigned, Handle, void**, void**)                                                          \
  X(cuLaunchKernelEx, const LaunchConfig*, Handle, void**, void**)                             \
  X(cuOccupancyMaxActiveClusters, int*, Handle, const LaunchConfig*)                           \
  X(cuTensorMapEncodeTiled, TensorMap*, int, unsigned, Handle, const uint64_t*,                \
    const uint64_t*, const uint32_t*, const uint32_t*, int, int, int, int)                     \
  X(cuTensorMapReplaceAddress, TensorMap*, Handle)                                             \
  X(cuGraphKernelNodeSetAttribute, Handle, int, const void*)                                   \
  X(cuGraphCreate, Handle*, unsigned)                                                          \
  X(cuUserObjectCreate, Handle*, void*, void (*)(void*), unsigned, unsigned)                   \
  X(cuUserObjectRelease, Handle, unsigned)                                                     \
  X(cuGraphRetainUserObject, Handle, Handle, unsigned, unsigned)                               \
  X(cuGraphClone, Handle*, Handle)                                                             \
  X(cuGraphNodeGetType, Handle, int*)                                                          \
  X(cuGraphNodeGetDependencies, Handle, Handle*, size_t*)                                      \
  X(cuGraphNodeGetDependentNodes, Handle, Handle*, size_t*)                                    \
  X(cuGraphKernelNodeGetParams_v2, Handle, KernelParams*)                                      \
  X(cuGraphNodeFindInClone, Handle*, Handle, Handle)                                           \
  X(cuGraphDestroyNode, Handle)                                                                \
  X(cuGraphAddChildGraphNode, Handle*, Handle, const Handle*, size_t, Handle)                  \
  X(cuGraphAddEmptyNode, Handle*, Handle, const Handle*, size_t)                               \
  X(cuGraphAddKernelNode_v2, Handle*, Handle, const Handle*, size_t, const KernelParams*)      \
  X(cuGraphAddMemcpyNode, Handle*, Handle, const Handle*, size_t, const CopyParams*, Handle)   \
  X(cuGraphAddMemsetNode, Handle*, Handle, const Handle*, size_t, const MemsetParams*, Handle) \
  X(cuGraphAddEventRecordNode, Handle*, Handle, const Handle*, size_t, Handle)                 \
  X(cuGraphInstantiateWithFlags, Handle*, Handle, uint64_t)                                    \
  X(cuGraphLaunch, Handle, Handle)                                                             \
  X(cuGraphExecDestroy, Handle)                                                                \
  X(cuGraphExecKernelNodeSetParams_v2, Handle, Handle, const KernelParams*)                    \
  X(cuGraphExecMemcpyNodeSetParams, Handle, Handle, const CopyParams*, Handle)                 \
  X(cuGraphExecMemsetNodeSetParams, Handle, Handle, const MemsetParams*, Handle)               \
  X(cuGraphExecEventRecordNodeSetEvent, Handle, Handle, Handle)

// The required functions that Go calls singly, each through a wrapper that call.h defines.
#define GUARDED_FUNCTIONS(X)                                        \
  X(cuCtxGetStreamPriorityRange, int*, int*)                        \
  X(cuStreamDestroy_v2, Handle)                                     \
  X(cuStreamBeginCapture_v2, Handle, int)                           \
  X(cuStreamEndCapture, Handle, Handle*)                            \
  X(cuEventDestroy_v2, Handle)                                      \
  X(cuEventSynchronize, Handle)                                     \
  X(cuEventElapsedTime, float*, Handle, Handle)                     \
  X(cuMemGetInfo_v2, size_t*, size_t*)                              \
  X(cuMemAlloc_v2, Handle*, size_t)                                 \
  X(cuMemAllocManaged, Handle*, size_t, unsigned)                   \
  X(cuMemHostAlloc, Handle*, size_t, unsigned)                      \
  X(cuMemFree_v2, Handle)                                           \
  X(cuMemFreeHost, Handle)                                          \
  X(cuMemAddressReserve, Handle*, size_t, size_t, Handle, uint64_t) \
  X(cuMemAddressFree, Handle, size_t)                               \
  X(cuMemUnmap, Handle, size_t)                                     \
  X(cuMemPrefetchAsync, Handle, size_t, int, Handle)                \
  X(cuModuleUnload, Handle)                                         \
  X(cuModuleGetGlobal_v2, Handle*, size_t*, Handle, const char*)    \
  X(cuOccupancyMaxActiveBlocksPerMultiprocessor, int*, Handle, int, size_t) \
  X(cuGraphDestroy, Handle)                                         \
  X(cuGraphGetNodes, Handle, Handle*, size_t*)                      \
  X(cuGraphChildGraphNodeGetGraph, Handle, Handle*)                 \
  X(cuGraphMemcpyNodeGetParams, Handle, CopyParams*)                \
  X(cuGraphMemsetNodeGetParams, Handle, MemsetParams*)

// These came with CUDA 12.2 to 12.5, and are called through IF_PRESENT.
#define OPTIONAL_FUNCTIONS(X)                                                    \
  X(cuGraphAddNode, Handle*, Handle, const Handle*, size_t, ConditionalParams*)  \
  X(cuGraphConditionalHandleCreate, Handle*, Handle, Handle, unsigned, unsigned) \
  X(cuGraphAddDependencies_v2, Handle, const Handle*, const Handle*, const EdgeData*, size_t) \
  X(cuFuncLoad, Handle)                                                          \
  X(cuFuncGetParamInfo, Handle, size_t, size_t*, size_t*)                        \
  X(cuKernelGetParamInfo, Handle, size_t, size_t*, size_t*)                      \
  X(cuCtxRecordEvent, Handle, Handle)
