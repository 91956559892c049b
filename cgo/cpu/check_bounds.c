// Which memory an access falls in, and which it was meant for if it falls in none.
#define _GNU_SOURCE
#include <search.h>
#include <stdlib.h>

#include "check.h"

// An access further than this from every range is not taken for an overrun of the nearest.
enum { NEAR = 1 << 20 };

// The blocks that checked kernels have from malloc, which outlive a launch.
static void *heap;
static pthread_mutex_t heap_mutex = PTHREAD_MUTEX_INITIALIZER;

static int compare_ranges(const void *left, const void *right) {
  const struct xr_range *a = left, *b = right;
  return a->start + a->size < b->start ? -1 : b->start + b->size < a->start;
}

static bool holds(const struct xr_range *range, uintptr_t address, size_t size) {
  return address - range->start < range->size && size <= range->size - (address - range->start);
}

bool xr_add_own_ranges(struct xr_runner *r) {
  const struct xr_check *c = r->check;
  const struct xr_worker *w = r->worker;
  const int own = XR_UNTRACKED | XR_WRITABLE;
  const struct xr_range fixed[] = {
      {(uintptr_t)w->stacks, w->stack_spacing * XR_MAX_THREADS, own, XR_NO_RANGE, -1},
      {(uintptr_t)&w->work, sizeof w->work, own, XR_NO_RANGE, -1},
      {(uintptr_t)c->job.args, c->job.launch.args_size, own, XR_NO_RANGE, -1},
      {(uintptr_t)w->work.dynamic_shared, w->work.dynamic_shared_size, XR_SHARED | XR_WRITABLE, XR_DYNAMIC_SHARED, -1},
  };
  const size_t count = sizeof fixed / sizeof *fixed;
  if (!(r->ranges = calloc(count + c->request.range_count, sizeof *r->ranges))) return false;
  for (r->range_count = 0; r->range_count < count + c->request.range_count; r->range_count++) {
    struct xr_range *range = &r->ranges[r->range_count];
    *range = r->range_count < count ? fixed[r->range_count] : c->ranges[r->range_count - count];
    if (range->flags & XR_THREAD_LOCAL) range->start += (uintptr_t)w->work.static_shared;
  }
  return true;
}

static bool find_heap_block(struct xr_runner *r, uintptr_t address) {
  pthread_mutex_lock(&heap_mutex);
  struct xr_range **found = tfind(&(struct xr_range){.start = address}, &heap, compare_ranges);
  if (found) r->heap_block = **found;
  pthread_mutex_unlock(&heap_mutex);
  return found;
}

// Views may overlap. One that allows the access comes first, then any other that the launch was given.
const struct xr_range *xr_range_at(struct xr_runner *r, uintptr_t address, size_t size, unsigned how) {
  const struct xr_range *found = NULL;
  for (const struct xr_range *range = r->ranges; range < r->ranges + r->range_count; range++) {
    if (!holds(range, address, size) || range->flags & XR_FREED) continue;
    if (!(range->flags & XR_INDIRECT) && (range->flags & XR_WRITABLE || !(how & XR_WRITE))) return range;
    if (!found || found->flags & XR_INDIRECT) found = range;
  }
  return !found && find_heap_block(r, address) && holds(&r->heap_block, address, size) ? &r->heap_block : found;
}

static struct xr_range meant_for(struct xr_runner *r, const struct xr_range *last, uintptr_t address) {
  if (last && !(last->flags & XR_UNTRACKED) && last->start) return *last;
  struct xr_range nearest = {.id = XR_NO_RANGE};
  uintptr_t least = NEAR;
  for (unsigned i = 0; i <= r->range_count; i++) {
    const struct xr_range *range = i < r->range_count ? &r->ranges[i] : &r->heap_block;
    uintptr_t end = range->start + range->size;
    uintptr_t distance = address < range->start ? range->start - address : address < end ? 0 : address - end;
    bool counts = range->flags & XR_FREED ? holds(range, address, 1) : !(range->flags & XR_UNTRACKED);
    if (counts && range->start && distance < least) nearest = *range, least = distance;
  }
  return nearest;
}

// Returns the range of an access that does not fall in its site's last, unless it is a finding.
const struct xr_range *xr_admit(struct xr_runner *r, uintptr_t address, size_t size, unsigned how, void *const *frame) {
  unsigned id = xr_site_of(r, frame);
  struct xr_site *site = &r->check->sites.at[id];
  const struct xr_range *range = xr_range_at(r, address, size, how);
  if (range && site->range && range->slot >= 0 && site->range->slot >= 0 && range->id != site->range->id) {
    r->check->switched_views = true;
  }
  if (range && (range->flags & XR_WRITABLE || !(how & XR_WRITE))) return site->range = range;
  xr_report(r, (struct xr_finding){.cause = range ? XR_CONST_WRITE : XR_OUTSIDE,
                                   .act = xr_act_now(r, how, frame),
                                   .address = address,
                                   .size = size,
                                   .range = range ? *range : meant_for(r, site->range, address)});
}

void *xr_heap_allocate(struct xr_runner *r, size_t size) {
  struct xr_range *block = malloc(sizeof *block);
  uint32_t *words = block ? malloc(size) : NULL;
  if (!words) return free(block), NULL;
  for (size_t i = 0; i < size / sizeof *words; i++) words[i] = XR_POISON;
  r->heap_block = *block = (struct xr_range){(uintptr_t)words, size, XR_WRITABLE, XR_HEAP, -1};
  pthread_mutex_lock(&heap_mutex);
  // A kernel that was not checked may have freed what lay here.
  for (struct xr_range **found; (found = tsearch(block, &heap, compare_ranges)) && *found != block;) {
    struct xr_range *stale = *found;
    tdelete(stale, &heap, compare_ranges);
    free(stale);
  }
  pthread_mutex_unlock(&heap_mutex);
  xr_forget(r, (uintptr_t)words, size);
  return words;
}

void xr_heap_free(struct xr_runner *r, void *memory, void *const *frame) {
  if (!memory) return;
  pthread_mutex_lock(&heap_mutex);
  struct xr_range **found = tfind(&(struct xr_range){.start = (uintptr_t)memory}, &heap, compare_ranges);
  struct xr_range *block = found && (*found)->start == (uintptr_t)memory ? *found : NULL;
  if (block) tdelete(block, &heap, compare_ranges);
  pthread_mutex_unlock(&heap_mutex);
  if (!block) {
    xr_report(r,
              (struct xr_finding){.cause = XR_BAD_FREE, .act = xr_act_now(r, 0, frame), .address = (uintptr_t)memory});
  }
  for (struct xr_runner *each = r->check->runners; each; each = each->next) {
    if (each->heap_block.start == block->start) each->heap_block = (struct xr_range){.id = XR_NO_RANGE, .slot = -1};
  }
  free(block), free(memory);
}
