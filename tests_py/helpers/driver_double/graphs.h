// Nodes and graphs. A stream's operation is a node too.

constexpr int NODE_EVENT = 7;
struct Event;
struct Graph;

struct Node {
  int type;
  Context* context;  // which runs it
  Launch launch;
  CopyParams copy;
  MemsetParams fill;
  Event* event;
  Condition* condition;
  bool loops;
  std::shared_ptr<Graph> body;  // of a child or a conditional

  uint64_t id;  // which its clones share
  std::set<uint64_t> after;
  Graph* graph;
};

struct Graph {
  std::list<Node> nodes;
  Handle self = Handle(this);

  std::shared_ptr<Graph> copy_into(std::shared_ptr<Graph> copy = std::make_shared<Graph>()) const {
    for (Node& node : copy->nodes = nodes) {
      node.graph = copy.get();
      if (node.body) node.body = node.body->copy_into();
    }
    return copy;
  }
  Node* find(uint64_t id) {
    for (Node& node : nodes)
      if (Node* found = node.id == id ? &node : node.body ? node.body->find(id) : nullptr) return found;
    return nullptr;
  }
  bool keeps_to(const Context* context) const {
    return std::all_of(nodes.begin(), nodes.end(), [&](const Node& node) {
      return (!node.context || node.context == context) && (!node.body || node.body->keeps_to(context));
    });
  }
  Node* add(Node node) {
    static uint64_t ids;
    node.id = ++ids, node.graph = this;
    return &nodes.emplace_back(node);
  }
};
LASTING(graphs, std::map<Handle, std::shared_ptr<Graph>>);

static int keep(Handle* handle, std::shared_ptr<Graph> graph) { return graphs[*handle = graph->self] = graph, OK; }

static int run_graph(const Graph& graph);
static int run_node(const Node& node) {
  int status = node.context ? node.context->failure : OK;
  if (status) return status;
  switch (node.type) {
    case NODE_KERNEL: status = node.launch.function->code->run(node.context, node.launch); break;
    case NODE_COPY: run_copy(node.context, node.copy); break;
    case NODE_MEMSET: status = run_memset(node.context, node.fill); break;
    case NODE_CHILD: status = run_graph(*node.body); break;
    case NODE_CONDITIONAL:
      for (bool first = true; !status && node.condition->value && (first || node.loops); first = false) status = run_graph(*node.body);
  }
  if (status && node.context) node.context->failure = status;
  return status;
}

// The newest node that is ready goes first, so that a missing edge shows.
static int run_graph(const Graph& graph) {
  std::map<uint64_t, const Node*, std::greater<>> left;
  for (const Node& node : graph.nodes) left[node.id] = &node;
  while (!left.empty()) {
    auto ready = std::find_if(left.begin(), left.end(), [&](auto& each) {
      return std::none_of(each.second->after.begin(), each.second->after.end(), [&](uint64_t id) { return left.count(id); });
    });
    TRY(run_node(*ready->second));
    left.erase(ready);
  }
  return OK;
}

static int kernel_node(Node* node, const KernelParams& params) {
  TRY(read_launch(&node->launch, params));
  return node->type = NODE_KERNEL, node->context = node->launch.function->context, OK;
}
static int copy_node(Node* node, const CopyParams& params, Context* context, bool names_contexts = false) {
  REFUSE_IF(!context, INVALID_CONTEXT);
  TRY(check_copy(context, params, names_contexts));
  return node->type = NODE_COPY, node->context = context, node->copy = params, OK;
}
static int memset_node(Node* node, const MemsetParams& params, Context* context) {
  REFUSE_IF(!context, INVALID_CONTEXT);
  REFUSE_IF(!addresses(context, params.address, params.width * params.element_size), INVALID_VALUE);
  return node->type = NODE_MEMSET, node->context = context, node->fill = params, OK;
}

static int add_node(Handle* added, Handle graph, const Handle* after, size_t count, Node node) {
  for (size_t i = 0; i < count; i++) {
    REFUSE_IF(((Node*)after[i])->graph != (Graph*)graph, INVALID_VALUE);
    node.after.insert(((Node*)after[i])->id);
  }
  return *added = Handle(((Graph*)graph)->add(node)), OK;
}
#define NEW_NODE Handle *added, Handle graph, const Handle *after, size_t count
#define ADD(...) add_node(added, graph, after, count, __VA_ARGS__)

int cuGraphCreate(Handle* graph, unsigned) {
  Call call;
  return keep(graph, std::make_shared<Graph>());
}
int cuGraphAddEmptyNode(NEW_NODE) {
  Call call;
  return ADD({NODE_EMPTY});
}
int cuGraphAddKernelNode_v2(NEW_NODE, const KernelParams* params) {
  CALL_IN_CONTEXT;
  Node node{};
  TRY(kernel_node(&node, *params));
  return node.context != current() ? INVALID_HANDLE : ADD(node);
}
int cuGraphAddMemcpyNode(NEW_NODE, const CopyParams* params, Handle context) {
  Call call;
  Node node{};
  return copy_node(&node, *params, context_of(context)) ?: ADD(node);
}
int cuGraphAddMemsetNode(NEW_NODE, const MemsetParams* params, Handle context) {
  Call call;
  Node node{};
  return memset_node(&node, *params, context_of(context)) ?: ADD(node);
}
int cuGraphAddEventRecordNode(NEW_NODE, Handle event) {
  Call call;
  return ADD({.type = NODE_EVENT, .event = (Event*)event});
}
int cuGraphAddChildGraphNode(NEW_NODE, Handle child) {
  Call call;
  return ADD({.type = NODE_CHILD, .body = ((Graph*)child)->copy_into()});
}
int cuGraphConditionalHandleCreate(Handle* condition, Handle, Handle context, unsigned, unsigned) {
  return *condition = Handle(new Condition{(Context*)context}), OK;
}
int cuGraphAddNode(NEW_NODE, ConditionalParams* params) {
  Call call;
  Node node{.type = NODE_CONDITIONAL, .context = context_of(params->context), .condition = (Condition*)params->condition,
            .loops = params->conditional_type == CONDITIONAL_WHILE, .body = std::make_shared<Graph>()};
  REFUSE_IF(node.context != node.condition->context, INVALID_VALUE);
  params->bodies = &node.body->self;
  return ADD(node);
}
int cuGraphAddDependencies_v2(Handle, const Handle* from, const Handle* to, const EdgeData* edge, size_t) {
  Call call;
  Node &first = *(Node*)*from, &second = *(Node*)*to;
  bool alike = first.type == NODE_KERNEL && second.type == NODE_KERNEL && first.context == second.context;
  REFUSE_IF(edge->type == DEPENDENCY_PROGRAMMATIC && !alike, INVALID_VALUE);
  return second.after.insert(first.id), OK;
}

int cuGraphGetNodes(Handle graph, Handle* nodes, size_t* count) {
  Call call;
  size_t found = 0;
  for (Node& node : ((Graph*)graph)->nodes)
    if (!nodes || found < *count) nodes ? nodes[found++] = Handle(&node) : found++;
  return *count = found, OK;
}
int cuGraphNodeGetType(Handle node, int* type) { return *type = ((Node*)node)->type, OK; }
int cuGraphClone(Handle* clone, Handle graph) {
  Call call;
  return keep(clone, ((Graph*)graph)->copy_into());
}
int cuGraphNodeFindInClone(Handle* found, Handle node, Handle clone) {
  Call call;
  return *found = Handle(((Graph*)clone)->find(((Node*)node)->id)), *found ? OK : INVALID_VALUE;
}
int cuGraphDestroyNode(Handle node) {
  Call call;
  return ((Node*)node)->graph->nodes.remove_if([&](Node& each) { return Handle(&each) == node; }), OK;
}
int cuGraphDestroy(Handle graph) {
  Call call;
  return graphs.erase(graph) ? OK : INVALID_VALUE;
}

static bool bodies_keep_to_their_contexts(const Graph& graph) {
  return std::all_of(graph.nodes.begin(), graph.nodes.end(), [](const Node& node) {
    return node.type == NODE_CONDITIONAL ? node.body->keeps_to(node.context) : !node.body || bodies_keep_to_their_contexts(*node.body);
  });
}
int cuGraphInstantiateWithFlags(Handle* executable, Handle graph, uint64_t) {
  CALL_IN_CONTEXT;
  REFUSE_IF(!bodies_keep_to_their_contexts(*(Graph*)graph), INVALID_VALUE);
  return keep(executable, ((Graph*)graph)->copy_into());
}
int cuGraphExecDestroy(Handle executable) { return cuGraphDestroy(executable); }

// An update may change neither where a node runs nor whose memory it uses.
static int update(Handle executable, Handle original, std::function<int(Node*)> change) {
  Call call;
  Node* node = ((Graph*)executable)->find(((Node*)original)->id);
  REFUSE_IF(!node, INVALID_VALUE);
  Node changed = *node;
  TRY(change(&changed));
  auto moved = [](Handle from, Handle to) { return region_at(from) && region_at(to) && region_at(from)->owner != region_at(to)->owner; };
  REFUSE_IF(changed.type != node->type || changed.context != node->context || moved(node->fill.address, changed.fill.address) ||
                moved(node->copy.src.address, changed.copy.src.address) || moved(node->copy.dst.address, changed.copy.dst.address) ||
                node->copy.height > 1 || node->copy.depth > 1,
            INVALID_VALUE);
  return *node = changed, OK;
}
int cuGraphExecKernelNodeSetParams_v2(Handle executable, Handle node, const KernelParams* params) {
  return update(executable, node, [&](Node* n) { return kernel_node(n, *params); });
}
int cuGraphExecMemcpyNodeSetParams(Handle executable, Handle node, const CopyParams* params, Handle context) {
  return update(executable, node, [&](Node* n) { return copy_node(n, *params, context_of(context)); });
}
int cuGraphExecMemsetNodeSetParams(Handle executable, Handle node, const MemsetParams* params, Handle context) {
  return update(executable, node, [&](Node* n) { return memset_node(n, *params, context_of(context)); });
}
int cuGraphExecEventRecordNodeSetEvent(Handle executable, Handle node, Handle event) {
  return update(executable, node, [&](Node* n) { return n->event = (Event*)event, OK; });
}
