// Runs a launch of a checked build, and decides what to report.
//
// The compiler's thread and undefined-behaviour sanitizers call check_hooks.c before every load and store, in place
// of their own libraries. An access must lie in a range (check_bounds.c), and follow those that it conflicts with
// (check_memory.c, check_order.c). The first finding ends the run before its access happens.
//
// A hook sees addresses and not where values go, so two questions are put to trials: the run is undone, and repeated
// with one thing changed.
//  - Does a read of unwritten memory matter, or is it padding? It matters if other garbage gives another result.
//  - Did an overrun of one argument land in the next? Then it lands in nothing once they are moved apart.
#define _GNU_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "check.h"

enum { ARGS_ALIGNMENT = 256, MOVED_GAP = 4 << 20, MOVED_ALIGNMENT = 4096 };

static void take_trace(struct xr_runner *r, void *const *frame, uintptr_t trace[XR_TRACE_DEPTH]) {
  const struct xr_worker *w = r->worker;
  const struct xr_check_request *request = &r->check->request;
  for (int i = 0; i < XR_TRACE_DEPTH && (uintptr_t)frame[1] - request->code < request->code_size; i++) {
    trace[i] = (uintptr_t)frame[1];
    void *const *outer = frame[0];
    if (outer <= frame || (uintptr_t)outer - (uintptr_t)frame >= w->stack_spacing) break;
    frame = outer;
  }
}

// Past the most that a record can number, sites share the last.
unsigned xr_add_site(struct xr_runner *r, void *const *frame) {
  struct xr_check *c = r->check;
  if (!c->sites.count) XR_APPEND(r, c->sites) = (struct xr_site){0};
  if (c->sites.count <= UINT16_MAX) {
    XR_APPEND(r, c->sites) = (struct xr_site){0};
    take_trace(r, frame, c->sites.at[c->sites.count - 1].trace);
  }
  return c->site_at[((uintptr_t)frame[1] - c->request.code) / 4] = c->sites.count - 1;
}

struct xr_act xr_act_now(struct xr_runner *r, unsigned how, void *const *frame) {
  struct xr_act act = {.block = r->block, .thread = r->thread, .how = how};
  take_trace(r, frame, act.trace);
  return act;
}

struct xr_act xr_act_of(struct xr_check *c, struct xr_record record) {
  struct xr_act act = {.block = xr_block_at(c, record.time), .thread = record.thread, .how = record.how};
  memcpy(act.trace, c->sites.at[record.site].trace, sizeof act.trace);
  return act;
}

void xr_report(struct xr_runner *r, struct xr_finding finding) {
  if (r->check->job.status == XR_DONE) r->check->finding = finding;
  xr_fail(&r->worker->work, XR_FOUND, "");
  __builtin_unreachable();
}

bool xr_check_print(struct xr_worker *w, const char *text, size_t length) {
  struct xr_check *c = w->runner->check;
  for (size_t i = 0; i < length; i++) c->printed = xr_mix(c->printed, text[i]);
  return !c->trial;
}

// Makes c a finished run of a plan, which is a check with only its inputs set. The run that c held is undone first.
static void run(struct xr_check *c, const struct xr_check *plan) {
  xr_restore(c, true);
  xr_free_storage(c);
  *c = *plan;
  c->job.message = c->message;
  c->grid_time = 1;
  if (!(c->site_at = calloc(c->request.code_size / 4 + 1, sizeof *c->site_at))) {
    return xr_record_failure(&c->job, XR_NO_MEMORY, "");
  }
  xr_run_in_turns(c);
  if (c->job.printed) fflush(stdout);
}

// Returns a number that differs between runs whose results do.
static uint64_t outcome(const struct xr_check *c) {
  const struct xr_finding *f = &c->finding;
  if (c->job.status == XR_DONE) return xr_mix(xr_digest_writes(c), c->printed);
  uint64_t place = xr_mix(xr_mix(f->act.trace[0], f->act.block), f->act.thread);
  return xr_mix(xr_mix(c->job.status, f->cause), place);
}

static bool differs(struct xr_check *c, struct xr_check *plan, uint64_t varied, uint64_t expected) {
  plan->varied = varied;
  run(c, plan);
  return outcome(c) != expected;
}

// Looks for the first read of unwritten memory that decides the result. c is left as the first run left it.
static bool find_unwritten_read(struct xr_check *c, const struct xr_check *model, struct xr_finding *finding) {
  struct xr_check plan = *model;
  // A NaN or -1, and a large number of each sign.
  static const uint8_t garbage[] = {0xff, 0x7b, 0xfb};
  uint64_t expected = outcome(c), harmless = 0, harmful = c->unwritten_reads;
  size_t tried = 0;
  plan.excuses_undefined = c->finding.cause != XR_UNDEFINED;
  do {
    if (tried == sizeof garbage) return false;
    plan.garbage = garbage[tried++];
  } while (!differs(c, &plan, harmful, expected));
  if (differs(c, &plan, 0, expected)) return false;  // it reads a clock
  while (harmful - harmless > 1) {
    uint64_t middle = harmless + (harmful - harmless) / 2;
    *(differs(c, &plan, middle, expected) ? &harmful : &harmless) = middle;
  }
  differs(c, &plan, harmful, expected);
  *finding = c->last_varied;
  return finding->cause;
}

static int compare_starts(const void *left, const void *right) {
  const struct xr_range *a = left, *b = right;
  return (a->slot < 0) != (b->slot < 0) ? (a->slot < 0) - (b->slot < 0) : (a->start > b->start) - (a->start < b->start);
}

// Runs on copies of the arguments' memory that lie far apart. Views that overlap move together.
static bool find_overrun_between_views(struct xr_check *c, const struct xr_check *model, struct xr_finding *finding) {
  struct xr_check plan = *model;
  unsigned count = plan.request.range_count;
  size_t room = MOVED_GAP;
  for (unsigned i = 0; i < count; i++) room += plan.ranges[i].slot < 0 ? 0 : plan.ranges[i].size + 2 * MOVED_GAP;
  char *moved = mmap(NULL, room, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  struct xr_range *ranges = calloc(count, sizeof *ranges);
  char args[plan.job.launch.args_size + 1] __attribute__((aligned(ARGS_ALIGNMENT)));
  if (moved != MAP_FAILED && ranges) {
    plan.job.args = memcpy(args, plan.job.args, plan.job.launch.args_size);
    plan.ranges = memcpy(ranges, plan.ranges, count * sizeof *ranges);
    qsort(ranges, count, sizeof *ranges, compare_starts);
    xr_restore(c, true);
    uintptr_t end = 0, shift = (uintptr_t)moved;
    for (struct xr_range *range = ranges; range < ranges + count && range->slot >= 0; range++) {
      if (range->start >= end) shift = (end + shift + MOVED_GAP - range->start) & -MOVED_ALIGNMENT;
      if (range->start + range->size > end) end = range->start + range->size;
      memcpy((void *)(range->start + shift), (void *)range->start, range->size);
      range->start += shift;
      memcpy(args + range->slot, &range->start, sizeof range->start);
    }
    run(c, &plan);
    c->pages = NULL;  // they shadow the copies
    *finding = c->finding;
  }
  if (moved != MAP_FAILED) munmap(moved, room);
  free(ranges);
  return finding->cause == XR_OUTSIDE;
}

static const struct xr_finding *confirmed_suspect(const struct xr_check *c) {
  for (size_t i = 0; i < c->sites.count; i++) {
    if (c->sites.at[i].suspect && !c->sites.at[i].peeks) return c->sites.at[i].suspect;
  }
  return NULL;
}

// c holds the first run. Returns whether the finding is one that shows only after its access.
static bool look_further(struct xr_check *c, const struct xr_check *model, struct xr_finding *finding) {
  struct xr_check plan = *model;
  const struct xr_finding *suspect = confirmed_suspect(c);
  if (suspect) *finding = *suspect;
  if (!plan.request.repeatable || c->job.status == XR_NO_MEMORY) return suspect;
  plan.trial = true, plan.max_steps = 4 * c->steps + (1 << 20);
  struct xr_finding found = {0};
  if (c->switched_views || finding->cause == XR_CONST_WRITE) {
    if (find_overrun_between_views(c, &plan, &found)) return *finding = found, true;
    if (finding->cause) return true;
    run(c, &plan);
  }
  // A read that comes too early finds its memory unwritten, but the cause is the race or the barrier.
  bool too_early = finding->cause == XR_RACE || finding->cause >= XR_NEVER_ARRIVES;
  if (c->unwritten_reads && !too_early && find_unwritten_read(c, &plan, &found)) return *finding = found, true;
  return suspect;
}

int xr_run_checked(struct xr_kernel *kernel, struct xr_launch launch, const void *args, struct xr_check_request request,
                   const struct xr_range *ranges, struct xr_finding *finding, char *message) {
  xr_set_up();
  char aligned_args[launch.args_size + 1] __attribute__((aligned(ARGS_ALIGNMENT)));
  if (launch.args_size) memcpy(aligned_args, args, launch.args_size);
  struct xr_check c = {0}, plan = {.request = request, .ranges = ranges, .max_steps = UINT64_MAX};
  plan.job = (struct xr_job){.kernel = kernel, .launch = launch, .args = aligned_args, .chunk = 1, .checked = true};
  plan.job.blocks = (uint64_t)launch.grid[0] * launch.grid[1] * launch.grid[2];

  run(&c, &plan);
  int status = c.job.status;
  *finding = c.finding;
  memcpy(message, c.message, XR_MESSAGE_SIZE);
  bool undo = look_further(&c, &plan, finding);
  xr_restore(&c, undo);
  xr_free_storage(&c);
  return undo ? XR_FOUND : status;
}
