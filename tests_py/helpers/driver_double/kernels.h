// Kernels. No GPU code runs: a function is the host's build of the one of that name in kernels.inc, which
// the tests write, or of the backend's own below.

struct Dim3 {
  unsigned x, y, z;
};
static Dim3 threadIdx, blockIdx, blockDim, gridDim;

struct Function;
struct Launch {
  const Function* function;
  Dim3 grid, block;
  std::vector<char> arguments;
};
struct Code {
  std::vector<size_t> offsets, sizes;
  size_t size;
  std::function<int(const Context*, const Launch&)> run;
};
struct Function {
  Context* context;
  const Code* code;  // or null if the double does not know it
};
LASTING(codes, std::map<std::string, Code>);

template <class T>
static T argument(const Context* context, const char* bytes, int* status) {
  T value;
  memcpy(&value, bytes, sizeof value);
  if constexpr (std::is_pointer_v<T>) {
    if (value && !addresses(context, Handle(value))) *status = ILLEGAL_ADDRESS;
    value = (T)bytes_at(Handle(value));
  }
  return value;
}

template <class... T, size_t... I>
static void define_as(const char* name, void (*kernel)(T...), bool by_thread, std::index_sequence<I...>) {
  Code& code = codes[name];
  for (auto [size, alignment] : std::vector<std::pair<size_t, size_t>>{{sizeof(T), alignof(T)}...}) {
    code.offsets.push_back((code.size + alignment - 1) / alignment * alignment);
    code.sizes.push_back(size);
    code.size = code.offsets.back() + size;
  }
  code.run = [&code, kernel, by_thread](const Context* context, const Launch& l) {
    int status = OK;
    std::tuple<T...> values{argument<T>(context, &l.arguments[code.offsets[I]], &status)...};
    // A variant in an unrolled loop has one argument more: a word that says whether to run.
    if (size_t at = (code.size + 7) / 8 * 8; l.arguments.size() >= at + 8)
      if (int* guard = argument<int*>(context, &l.arguments[at], &status); !status && !*guard) return status;
    gridDim = l.grid, blockDim = l.block;
    for (blockIdx.x = 0; !status && blockIdx.x < (by_thread ? gridDim.x : 1); blockIdx.x++)
      for (threadIdx.x = 0; threadIdx.x < (by_thread ? blockDim.x : 1); threadIdx.x++) std::apply(kernel, values);
    return status;
  };
}
template <class... T>
static bool define(const char* name, void (*kernel)(T...), bool by_thread) {
  return define_as(name, kernel, by_thread, std::index_sequence_for<T...>()), true;
}
#define KERNEL(name) static const bool name##_defined = define(#name, name, true);
#define HELPER(name) static const bool name##_defined = define(#name, name, false);

#define __global__
#include "kernels.inc"

struct Pattern {
  alignas(4) char bytes[528];
};
static void xpu_fill(char* to, uint64_t words, unsigned head, unsigned tail, unsigned, unsigned, unsigned period, Pattern p) {
  for (size_t i = 0; i < head + 16 * words + tail; i++) to[i] = p.bytes[i % period];
}
static void xpu_copy(char* to, size_t to_row, size_t to_slice, const char* from, size_t from_row, size_t from_slice,
                     size_t width, size_t height, size_t count, size_t unit) {
  for (size_t row = 0; row < count / width; row++)
    memmove(to + row / height * to_slice + row % height * to_row,
            from + row / height * from_slice + row % height * from_row, width * unit);
}
struct Condition {
  Context* context;
  bool value;
};
static void xpu_set_condition(Handle condition, const int* flag) { ((Condition*)condition)->value = *flag; }
static void xpu_latch(const int* flag, int* guard) { *guard = *flag; }
HELPER(xpu_fill) HELPER(xpu_copy) HELPER(xpu_set_condition) HELPER(xpu_latch)

int cuModuleLoadDataEx(Handle* module, const void*, unsigned, int*, void**) {
  CALL_IN_CONTEXT;
  return *module = Handle(current()), OK;
}
int cuModuleUnload(Handle module) { return module == Handle(current()) ? OK : INVALID_HANDLE; }
int cuModuleGetFunction(Handle* function, Handle module, const char* symbol) {
  CALL_IN_CONTEXT;
  REFUSE_IF(module != Handle(current()), INVALID_HANDLE);
  std::string name = symbol;
  if (char* rest; !strncmp(symbol, "_Z", 2)) {
    size_t length = strtoul(symbol + 2, &rest, 10);
    name.assign(rest, length);
  }
  return *function = Handle(new Function{current(), codes.count(name) ? &codes[name] : nullptr}), OK;
}
int cuModuleGetGlobal_v2(Handle* address, size_t* size, Handle, const char* symbol) {
  return strcmp(symbol, "xpu_guards") ? NOT_FOUND : cuMemAlloc_v2(address, *size = 4 * 4096);
}
int cuFuncGetAttribute(int* value, int attribute, Handle) { return *value = attribute == FUNCTION_MAX_THREADS ? 1024 : 0, OK; }
int cuFuncSetAttribute(Handle, int, int) { return OK; }
int cuOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, Handle, int threads, size_t) { return *blocks = 2048 / threads, OK; }

static int read_launch(Launch* l, const KernelParams& p) {
  *l = {(Function*)p.function, {p.grid[0], p.grid[1], p.grid[2]}, {p.block[0], p.block[1], p.block[2]}};
  const Code* code = l->function->code;
  REFUSE_IF(!code || p.grid[1] * p.grid[2] * p.block[1] * p.block[2] != 1, NOT_SUPPORTED);
  if (p.params) {
    l->arguments.resize(code->size);
    for (size_t i = 0; i < code->sizes.size(); i++) memcpy(&l->arguments[code->offsets[i]], p.params[i], code->sizes[i]);
  } else if (p.extra) {
    l->arguments.assign((char*)p.extra[1], (char*)p.extra[1] + *(size_t*)p.extra[3]);
  }
  return l->arguments.size() < code->size ? INVALID_VALUE : OK;
}
