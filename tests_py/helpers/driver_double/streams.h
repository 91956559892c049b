// Streams, events and captures.

struct Work {
  std::vector<std::shared_ptr<Work>> after;
  std::function<bool()> run;  // false while it cannot finish
  bool uses_gpu = false, done = false;
  double finished_at;
};
using Point = std::shared_ptr<Work>;
LASTING(pending, std::list<Point>);

static bool reached(const Point& point) { return !point || point->done; }

// Where the capture of a graph stands.
struct Captured {
  Graph* graph = nullptr;
  std::set<uint64_t> tail;
};
struct Stream {
  Context* context;
  unsigned flags;
  int priority;
  Point last;
  Captured captured;
};
struct Event {
  Context* context;
  unsigned flags;
  Point last;
  Captured captured;
};
LASTING(streams, std::set<Stream*>);
LASTING(legacy_streams, std::vector<Stream>(MAX_GPUS));

static void run_ready_work() {
  if (pending.empty()) return;
  if (!concurrent_managed) let_host_touch_managed(true);
  pending.remove_if([](const Point& work) {
    if (!std::all_of(work->after.begin(), work->after.end(), reached) || (work->run && !work->run())) return false;
    timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    *work = {.done = true, .finished_at = now.tv_sec * 1e3 + now.tv_nsec / 1e6};
    return true;
  });
  if (!concurrent_managed) let_host_touch_managed(std::none_of(pending.begin(), pending.end(), [](auto& work) { return work->uses_gpu; }));
}

// The default stream is the current context's. Any other has its own.
static int find_stream(Handle handle, Stream** stream) {
  if (handle <= 2) {
    REFUSE_IF(!current(), INVALID_CONTEXT);
    (*stream = &legacy_streams[current()->device()])->context = current();
  } else {
    REFUSE_IF(!streams.count(*stream = (Stream*)handle), INVALID_HANDLE);
  }
  return (*stream)->context->failure;
}
#define CALL_ON(handle) \
  Call call;            \
  Stream* stream;       \
  TRY(find_stream(handle, &stream))

static Point add_work(Work work) { return pending.emplace_back(std::make_shared<Work>(work)); }

static std::vector<Point> ends_of(const Context* context, unsigned but_for_flags = 0) {
  std::vector<Point> ends = {legacy_streams[context->device()].last};
  for (Stream* each : streams)
    if (each->context == context && !(each->flags & but_for_flags)) ends.push_back(each->last);
  return ends;
}

static Point queue(Stream* stream, Work work) {
  Stream* legacy = &legacy_streams[stream->context->device()];
  work.after.push_back(stream->last);
  if (stream == legacy) {
    for (Point& end : ends_of(stream->context, STREAM_NON_BLOCKING)) work.after.push_back(end);
  } else if (!(stream->flags & STREAM_NON_BLOCKING)) {
    work.after.push_back(legacy->last);
  }
  return stream->last = add_work(work);
}

static int submit(Stream* stream, Node node) {
  if (Captured& c = stream->captured; c.graph) {
    node.after = c.tail;
    return c.tail = {c.graph->add(node)->id}, OK;
  }
  Context* context = stream->context;
  queue(stream, {{}, [=] { return context->failure = context->failure ?: run_node(node), true; }, true});
  return OK;
}

static int wait_until(Point point) {
  for (;; usleep(100))
    if (Call call; reached(point)) return OK;
}

int cuStreamCreateWithPriority(Handle* stream, unsigned flags, int priority) {
  CALL_IN_CONTEXT;
  return *stream = Handle(*streams.insert(new Stream{current(), flags, priority}).first), OK;
}
int cuStreamDestroy_v2(Handle handle) {
  CALL_ON(handle);
  if (reached(stream->last)) streams.erase(stream), delete stream;  // or else its context's waits must still see it
  return OK;
}
int cuStreamGetCtx(Handle handle, Handle* context) {
  CALL_ON(handle);
  return *context = Handle(stream->context), OK;
}
int cuStreamGetFlags(Handle handle, unsigned* flags) {
  CALL_ON(handle);
  return *flags = stream->flags, OK;
}
int cuStreamGetPriority(Handle handle, int* priority) {
  CALL_ON(handle);
  return *priority = stream->priority, OK;
}
int cuStreamQuery(Handle handle) {
  CALL_ON(handle);
  REFUSE_IF(stream->captured.graph, STREAM_CAPTURE_UNSUPPORTED);
  auto ends = handle <= 2 ? ends_of(stream->context, STREAM_NON_BLOCKING) : std::vector{stream->last};
  return std::all_of(ends.begin(), ends.end(), reached) ? OK : NOT_READY;
}
int cuStreamWaitValue32_v2(Handle handle, Handle address, uint32_t value, unsigned) {
  CALL_ON(handle);
  REFUSE_IF(!addresses(stream->context, address), INVALID_VALUE);
  return queue(stream, {{}, [=] { return int32_t(*(volatile uint32_t*)bytes_at(address) - value) >= 0; }}), OK;
}

int cuEventCreate(Handle* event, unsigned flags) {
  CALL_IN_CONTEXT;
  return *event = Handle(new Event{current(), flags}), OK;
}
int cuEventDestroy_v2(Handle event) {
  Call call;
  return delete (Event*)event, OK;
}
int cuEventRecord(Handle event_handle, Handle handle) {
  CALL_ON(handle);
  Event* event = (Event*)event_handle;
  REFUSE_IF(event->context != stream->context, INVALID_HANDLE);
  event->captured = stream->captured;
  if (!stream->captured.graph) event->last = queue(stream, {});
  return OK;
}
int cuStreamWaitEvent(Handle handle, Handle event, unsigned) {
  CALL_ON(handle);
  Captured &theirs = ((Event*)event)->captured, &own = stream->captured;
  REFUSE_IF(own.graph && own.graph != theirs.graph, STREAM_CAPTURE_ISOLATION);
  if (!theirs.graph) return queue(stream, {{((Event*)event)->last}}), OK;
  own.graph = theirs.graph;
  return own.tail.insert(theirs.tail.begin(), theirs.tail.end()), OK;
}
int cuEventQuery(Handle event) {
  Call call;
  return ((Event*)event)->context->failure ?: reached(((Event*)event)->last) ? OK : NOT_READY;
}
int cuEventSynchronize(Handle event) { return wait_until((Call(), Point(((Event*)event)->last))) ?: ((Event*)event)->context->failure; }
int cuEventElapsedTime(float* milliseconds, Handle start_handle, Handle end_handle) {
  Call call;
  Event &start = *(Event*)start_handle, &end = *(Event*)end_handle;
  REFUSE_IF(!start.last || !end.last || (start.flags | end.flags) & EVENT_DISABLE_TIMING || start.context != end.context, INVALID_HANDLE);
  REFUSE_IF(!start.last->done || !end.last->done, NOT_READY);
  return *milliseconds = end.last->finished_at - start.last->finished_at, OK;
}
int cuCtxRecordEvent(Handle context, Handle event) {
  Call call;
  REFUSE_IF(((Event*)event)->context != context_of(context), INVALID_HANDLE);
  for (Stream* each : streams) REFUSE_IF(each->context == context_of(context) && each->captured.graph, STREAM_CAPTURE_UNSUPPORTED);
  return ((Event*)event)->last = add_work({ends_of(context_of(context))}), OK;
}
int cuCtxSynchronize() {
  REFUSE_IF(!current(), INVALID_CONTEXT);
  Point all = (Call(), add_work({ends_of(current())}));
  return wait_until(all) ?: current()->failure;
}

int cuLaunchKernel(Handle function, unsigned x, unsigned y, unsigned z, unsigned block_x, unsigned block_y, unsigned block_z,
                   unsigned shared, Handle handle, void** params, void** extra) {
  CALL_ON(handle);
  Node node{};
  TRY(kernel_node(&node, {function, {x, y, z}, {block_x, block_y, block_z}, shared, params, extra}));
  return node.context != stream->context ? INVALID_HANDLE : submit(stream, node);
}
int cuLaunchKernelEx(const LaunchConfig* c, Handle function, void** params, void** extra) {
  return cuLaunchKernel(function, c->grid[0], c->grid[1], c->grid[2], c->block[0], c->block[1], c->block[2], c->shared_memory,
                        c->stream, params, extra);
}

static int queue_copy(Handle handle, const CopyParams& params, bool names_contexts) {
  CALL_ON(handle);
  REFUSE_IF(names_contexts && stream->captured.graph, STREAM_CAPTURE_UNSUPPORTED);
  Node node{};
  return copy_node(&node, params, stream->context, names_contexts) ?: submit(stream, node);
}
int cuMemcpy3DAsync_v2(const CopyParams* params, Handle stream) { return queue_copy(stream, *params, false); }
int cuMemcpy3DPeerAsync(const CopyParams* params, Handle stream) { return queue_copy(stream, *params, true); }
int cuMemcpyAsync(Handle to, Handle from, size_t size, Handle stream) {
  return queue_copy(stream, {{.address = from}, {.address = to}, size, 1, 1}, false);
}
int cuMemcpyPeerAsync(Handle to, Handle to_context, Handle from, Handle from_context, size_t size, Handle stream) {
  return queue_copy(stream, {{.address = from, .context = from_context}, {.address = to, .context = to_context}, size, 1, 1}, true);
}
int cuMemcpyHtoDAsync_v2(Handle to, const void* from, size_t size, Handle handle) {
  CALL_ON(handle);
  TRY(check_copy(stream->context, {{}, {.address = to}, size, 1, 1}, false));
  std::string bytes((const char*)from, size);
  return queue(stream, {{}, [=] { return memcpy(bytes_at(to), bytes.data(), size), true; }}), OK;
}

static int queue_memset(Handle handle, const MemsetParams& params) {
  CALL_ON(handle);
  Node node{};
  return memset_node(&node, params, stream->context) ?: submit(stream, node);
}
int cuMemsetD8Async(Handle to, unsigned char value, size_t count, Handle stream) { return queue_memset(stream, {to, 0, value, 1, count}); }
int cuMemsetD16Async(Handle to, unsigned short value, size_t count, Handle stream) { return queue_memset(stream, {to, 0, value, 2, count}); }
int cuMemsetD32Async(Handle to, unsigned value, size_t count, Handle stream) { return queue_memset(stream, {to, 0, value, 4, count}); }
int cuMemPrefetchAsync(Handle, size_t, int, Handle) { return concurrent_managed ? OK : INVALID_DEVICE; }

int cuGraphLaunch(Handle executable, Handle handle) {
  CALL_ON(handle);
  REFUSE_IF(stream->captured.graph, STREAM_CAPTURE_UNSUPPORTED);
  TRY(submit(stream, {.type = NODE_CHILD, .body = ((Graph*)executable)->copy_into()}));
  for (Node& node : ((Graph*)executable)->nodes)
    if (node.event) node.event->last = stream->last;
  return OK;
}

LASTING(origins, std::map<Graph*, Stream*>);

int cuStreamBeginCapture_v2(Handle handle, int) {
  CALL_ON(handle);
  REFUSE_IF(handle <= 1, STREAM_CAPTURE_UNSUPPORTED);
  REFUSE_IF(stream->captured.graph, ILLEGAL_STATE);
  Handle graph;
  keep(&graph, std::make_shared<Graph>());
  stream->captured = {(Graph*)graph};
  return origins[(Graph*)graph] = stream, OK;
}
int cuStreamEndCapture(Handle handle, Handle* result) {
  CALL_ON(handle);
  Graph* graph = stream->captured.graph;
  REFUSE_IF(!graph || origins[graph] != stream, ILLEGAL_STATE);
  std::set<uint64_t> joined = stream->captured.tail;
  for (auto node = graph->nodes.rbegin(); node != graph->nodes.rend(); node++)
    if (joined.count(node->id)) joined.insert(node->after.begin(), node->after.end());
  for (Stream* each : streams)
    if (each->captured.graph == graph) each->captured = {};
  return *result = Handle(graph), joined.size() == graph->nodes.size() ? OK : STREAM_CAPTURE_UNJOINED;
}
int cuStreamGetCaptureInfo_v2(Handle handle, int* state, uint64_t* id, Handle* graph, const Handle**, size_t*) {
  CALL_ON(handle);
  *state = stream->captured.graph ? CAPTURE_ACTIVE : 0;
  if (id) *id = Handle(stream->captured.graph);
  if (graph) *graph = Handle(stream->captured.graph);
  return OK;
}
int cuStreamIsCapturing(Handle stream, int* state) { return cuStreamGetCaptureInfo_v2(stream, state, nullptr, nullptr, nullptr, nullptr); }
