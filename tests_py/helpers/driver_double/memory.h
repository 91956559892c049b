// Allocations, mappings, and who may address them.

constexpr size_t PAGE = 2 << 20, SPACE = size_t(1) << 39;

// Addresses come from the lower half, which the host cannot touch. A device's bytes lie in the upper one.
static const Handle space = [] {
  void* start = mmap(nullptr, 2 * SPACE + PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  return (Handle(start) + PAGE - 1) / PAGE * PAGE;
}();
static size_t space_used;

// The bytes of a piece that other processes can be given.
struct File {
  int fd;
  bool imported = false;
  ~File() { close(fd); }
};

struct Region {
  enum Kind { ALLOCATED, MAPPED, PINNED, MANAGED } kind;
  Context* owner;
  size_t size;
  bool rdma_capable = true;
  unsigned access = 0;  // of a mapping: a bit for each device
  std::shared_ptr<File> file;
  bool on_device() const { return kind <= MAPPED; }
  Handle shift() const { return on_device() ? SPACE : 0; }
};
LASTING(regions, std::map<Handle, Region>);

static std::pair<const Handle, Region>* entry_at(Handle address) {
  auto next = regions.upper_bound(address);
  if (next == regions.begin()) return nullptr;
  return --next, address - next->first < next->second.size ? &*next : nullptr;
}
static Region* region_at(Handle address) { return entry_at(address) ? &entry_at(address)->second : nullptr; }

static char* bytes_at(Handle address) { return (char*)address + (region_at(address) ? region_at(address)->shift() : 0); }

// Enabling a peer opens what was allocated. A mapping is open only to the devices that it names.
static bool addresses(const Context* context, Handle address, size_t size = 1) {
  for (Handle at = address; at < address + size; at = entry_at(at)->first + region_at(at)->size) {
    const Region* r = region_at(at);
    if (!r || (r->kind == Region::MAPPED && !(r->access >> context->device() & 1))) return false;
    if (r->kind == Region::ALLOCATED && r->owner != context && !(context->peers >> r->owner->device() & 1)) return false;
  }
  return true;
}

int cuMemAddressReserve(Handle* address, size_t size, size_t, Handle, uint64_t) {
  Call call;
  REFUSE_IF(size > SPACE - space_used - PAGE, OUT_OF_MEMORY);
  *address = space + space_used;
  return space_used += (size + PAGE - 1) / PAGE * PAGE, OK;
}
int cuMemAddressFree(Handle, size_t) { return OK; }

static int add_region(Handle address, Region region) {
  if (region.on_device()) {
    REFUSE_IF(region.size > CAPACITY - region.owner->used, OUT_OF_MEMORY);
    region.owner->used += region.size;
  }
  regions[address] = region;
  if (region.file) mmap(bytes_at(address), region.size, PROT_NONE, MAP_FIXED | MAP_SHARED, region.file->fd, 0);
  return mprotect(bytes_at(address), region.size, PROT_READ | PROT_WRITE) ? OUT_OF_MEMORY : OK;
}
static int remove_region(Handle address) {
  REFUSE_IF(!regions.count(address), INVALID_VALUE);
  Region& region = regions[address];
  if (region.on_device()) region.owner->used -= region.size;
  mmap(bytes_at(address), region.size, PROT_NONE, MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  return regions.erase(address), OK;
}

static int allocate(Handle* address, size_t size, Region::Kind kind) {
  REFUSE_IF(!size, INVALID_VALUE);
  TRY(cuMemAddressReserve(address, size, 0, 0, 0));
  CALL_IN_CONTEXT;
  return add_region(*address, {kind, current(), size});
}
int cuMemAlloc_v2(Handle* address, size_t size) { return allocate(address, size, Region::ALLOCATED); }
int cuMemAllocManaged(Handle* address, size_t size, unsigned) { return allocate(address, size, Region::MANAGED); }
int cuMemHostAlloc(Handle* address, size_t size, unsigned) { return allocate(address, size, Region::PINNED); }
int cuMemFree_v2(Handle address) {
  CALL_IN_CONTEXT;
  return remove_region(address);
}
int cuMemFreeHost(Handle address) { return cuMemFree_v2(address); }
int cuMemGetInfo_v2(size_t* free, size_t* total) {
  CALL_IN_CONTEXT;
  return *free = CAPACITY - current()->used, *total = CAPACITY, OK;
}

int cuMemGetAllocationGranularity(size_t* size, const AllocationParams*, int) { return *size = PAGE, OK; }
int cuMemCreate(Handle* piece, size_t size, const AllocationParams* params, uint64_t) {
  REFUSE_IF(size % PAGE, INVALID_VALUE);
  REFUSE_IF(params->rdma_capable && rdma != 1, INVALID_DEVICE);
  Region region{Region::MAPPED, &contexts[params->device], size, params->rdma_capable != 0};
  if (params->handle_types == HANDLE_DESCRIPTOR) {
    region.file.reset(new File{memfd_create("piece", MFD_CLOEXEC)});
    REFUSE_IF(ftruncate(region.file->fd, size), OUT_OF_MEMORY);
  }
  return *piece = Handle(new Region(region)), OK;
}
int cuMemRetainAllocationHandle(Handle* piece, Handle address) {
  Call call;
  REFUSE_IF(!region_at(address) || region_at(address)->kind != Region::MAPPED, INVALID_VALUE);
  return *piece = Handle(new Region(*region_at(address))), OK;
}
int cuMemExportToShareableHandle(int* fd, Handle piece, int type, uint64_t) {
  REFUSE_IF(type != HANDLE_DESCRIPTOR || !((Region*)piece)->file || ((Region*)piece)->file->imported, INVALID_VALUE);
  return (*fd = dup(((Region*)piece)->file->fd)) < 0 ? OUT_OF_MEMORY : OK;
}
int cuMemImportFromShareableHandle(Handle* piece, intptr_t fd, int type) {
  CALL_IN_CONTEXT;
  off_t size = lseek(fd, 0, SEEK_END);
  REFUSE_IF(type != HANDLE_DESCRIPTOR || size <= 0, INVALID_VALUE);
  Region region{Region::MAPPED, current(), size_t(size)};
  region.file.reset(new File{fcntl(fd, F_DUPFD_CLOEXEC, 0), true});
  return *piece = Handle(new Region(region)), OK;
}
int cuMemRelease(Handle piece) { return delete (Region*)piece, OK; }
int cuMemMap(Handle address, size_t size, size_t, Handle piece, uint64_t) {
  Call call;
  REFUSE_IF(address % PAGE || size != ((Region*)piece)->size || region_at(address), INVALID_VALUE);
  return add_region(address, *(Region*)piece);
}
int cuMemUnmap(Handle address, size_t size) {
  Call call;
  REFUSE_IF(!regions.count(address) || regions[address].size != size, INVALID_VALUE);
  return remove_region(address);
}
int cuMemSetAccess(Handle address, size_t size, const AccessParams* wanted, size_t count) {
  Call call;
  for (Handle at = address; at < address + size; at += regions[at].size) {
    REFUSE_IF(!regions.count(at) || regions[at].kind != Region::MAPPED, INVALID_VALUE);
    for (const AccessParams* each = wanted; each < wanted + count; each++) {
      REFUSE_IF(each->device != regions[at].owner->device() && !have_peers, INVALID_DEVICE);
      regions[at].access |= 1 << each->device;
    }
  }
  return OK;
}

int cuPointerGetAttributes(unsigned count, int* attributes, void** results, Handle address) {
  Call call;
  const Region* r = region_at(address);
  bool open = r && current() && addresses(current(), address);
  for (unsigned i = 0; i < count; i++) {
    int* number = (int*)results[i];
    switch (attributes[i]) {
      case POINTER_MEMORY_TYPE: *number = !r ? 0 : r->kind == Region::PINNED ? MEMORY_TYPE_HOST : MEMORY_TYPE_DEVICE; break;
      case POINTER_DEVICE_POINTER: *(Handle*)results[i] = open ? address : 0; break;
      case POINTER_IS_MANAGED: *number = r && r->kind == Region::MANAGED; break;
      case POINTER_DEVICE_ORDINAL: *number = r ? r->owner->device() : -2; break;
      case 15: *number = r && r->rdma_capable; break;
      case POINTER_ACCESS_FLAGS: *number = open ? ACCESS_READ_WRITE : 0; break;
      default: return INVALID_VALUE;
    }
  }
  return OK;
}

static void let_host_touch_managed(bool allowed) {
  for (auto& [address, region] : regions)
    if (region.kind == Region::MANAGED) mprotect((void*)address, region.size, allowed ? PROT_READ | PROT_WRITE : PROT_NONE);
}

static size_t bytes_through_host;
// How many bytes the driver has staged between GPUs that could not address each other's.
extern "C" size_t double_bytes_through_host() {
  Call call;
  return bytes_through_host;
}

static size_t extent_of(const CopySide& side, const CopyParams& p) {
  return ((p.depth - 1) * side.height + p.height - 1) * side.pitch + p.width;
}
static bool reaches(const Context* context, const CopySide& side, const CopyParams& p) {
  return !region_at(side.address) || addresses(context, side.address, extent_of(side, p));
}

// A copy that names no contexts can tell them from allocated memory, but a mapping belongs to none.
static int check_copy(const Context* context, const CopyParams& p, bool names_contexts) {
  for (const CopySide& side : {p.src, p.dst}) {
    const Region* r = region_at(side.address);
    if (names_contexts) {
      REFUSE_IF(!context_of(side.context), INVALID_CONTEXT);
      REFUSE_IF(r && r->on_device() && r->owner != context_of(side.context), INVALID_VALUE);
    } else {
      REFUSE_IF(side.context || (r && r->kind == Region::MAPPED && !reaches(context, side, p)), INVALID_VALUE);
    }
  }
  return OK;
}

static void run_copy(const Context* context, const CopyParams& p) {
  if (!reaches(context, p.src, p) || !reaches(context, p.dst, p)) bytes_through_host += p.width * p.height * p.depth;
  for (size_t z = 0; z < p.depth; z++)
    for (size_t y = 0; y < p.height; y++)
      memmove(bytes_at(p.dst.address) + (z * p.dst.height + y) * p.dst.pitch,
              bytes_at(p.src.address) + (z * p.src.height + y) * p.src.pitch, p.width);
}

static int run_memset(const Context* context, const MemsetParams& p) {
  REFUSE_IF(!addresses(context, p.address, p.width * p.element_size), ILLEGAL_ADDRESS);
  char* bytes = bytes_at(p.address);
  for (size_t i = 0; i < p.width; i++) memcpy(bytes + i * p.element_size, &p.value, p.element_size);
  return OK;
}
