// Runs a checked launch's blocks one at a time, in an order that is the same on every run.
//
// Shared memory is thread-local, so a block that waits for another keeps its OS thread, and the next block gets
// a new one. These runners take turns, and so the checker needs no lock.
#define _GNU_SOURCE
#include <sched.h>
#include <signal.h>
#include <stdlib.h>

#include "check.h"

enum { POLLS_A_TURN = 4, MAX_RUNNERS = 1024 };

__thread struct xr_runner *xr_this_runner;

static void await(sem_t *semaphore) {
  while (sem_wait(semaphore)) continue;
}

static struct xr_runner *new_runner(struct xr_check *c) {
  struct xr_runner *r = calloc(1, sizeof *r);
  if (r) r->check = c, sem_init(&r->turn, 0, 0);
  return r;
}

static bool may_run(const struct xr_runner *r) {
  return !r->finished && (!r->at_grid_barrier || r->check->job.status != XR_DONE);
}

static void *run_on_own_thread(void *runner);

static struct xr_runner *add_runner(struct xr_check *c, struct xr_runner *last) {
  if (c->job.status != XR_DONE || c->job.next_block >= c->job.blocks || c->runner_count >= MAX_RUNNERS) return NULL;
  struct xr_runner *r = new_runner(c);
  if (r && xr_start_thread(&r->os_thread, run_on_own_thread, r)) return c->runner_count++, last->next = r;
  free(r);
  xr_record_failure(&c->job, XR_NO_MEMORY, "");
  return NULL;
}

// A new block starts only after all that have started have had a turn. Returns null if none can run.
static struct xr_runner *next_after(struct xr_runner *r) {
  struct xr_check *c = r->check;
  for (; r->next; r = r->next) {
    if (may_run(r->next)) return r->next;
  }
  if (add_runner(c, r)) return r->next;
  for (r = c->runners; r && !may_run(r);) r = r->next;
  return r;
}

// All that have not returned wait at the grid's barrier.
static struct xr_runner *blame_grid_barrier(struct xr_check *c) {
  struct xr_runner *waiting = c->runners, *returned = c->runners;
  while (waiting && waiting->finished) waiting = waiting->next;
  if (!waiting) return NULL;
  while (returned->next && !returned->finished) returned = returned->next;
  c->finding = (struct xr_finding){.cause = XR_GRID_LEFT, .act = xr_act_waiting(waiting, waiting->thread)};
  c->finding.other.block = returned->block;
  xr_record_failure(&c->job, XR_FOUND, "");
  return waiting;
}

static void give_turn(struct xr_runner *r) {
  struct xr_check *c = r->check;
  struct xr_runner *next = next_after(r);
  if (!next) next = blame_grid_barrier(c);
  if (next == r) {
    sched_yield();
  } else {
    bool finished = r->finished;
    sem_post(next ? &next->turn : &c->all_finished);
    if (finished) return;
    await(&r->turn);
    xr_order_resume(r);
  }
  if (c->job.status != XR_DONE) xr_fail(&r->worker->work, XR_TRAPPED, "");
}

static void run(struct xr_runner *r) {
  xr_this_runner = r;
  xr_work_on(&r->check->job, false);
  xr_this_runner = NULL;
  r->finished = true;
  give_turn(r);
}

static void *run_on_own_thread(void *runner) {
  char signal_stack[XR_SIGNAL_STACK_SIZE];
  sigaltstack(&(stack_t){.ss_sp = signal_stack, .ss_size = sizeof signal_stack}, NULL);
  await(&((struct xr_runner *)runner)->turn);
  run(runner);
  sigaltstack(&(stack_t){.ss_flags = SS_DISABLE}, NULL);
  return NULL;
}

void xr_run_in_turns(struct xr_check *c) {
  if (!(c->runners = new_runner(c))) return xr_record_failure(&c->job, XR_NO_MEMORY, "");
  sem_init(&c->all_finished, 0, 0);
  run(c->runners);
  await(&c->all_finished);
  for (struct xr_runner *r = c->runners->next; r; r = r->next) pthread_join(r->os_thread, NULL);
}

static void sync_grid(struct xr_work *work) {
  struct xr_runner *r = ((struct xr_worker *)work)->runner;
  struct xr_check *c = r->check;
  r->at_grid_barrier = true;
  if (++c->at_grid_barrier < c->job.blocks) return give_turn(r);
  c->at_grid_barrier = 0;
  for (struct xr_runner *each = c->runners; each; each = each->next) each->at_grid_barrier = false;
  xr_order_grid(c);
}

void xr_check_block(struct xr_worker *w, uint64_t block) {
  struct xr_runner *r = xr_this_runner;
  if (!w->runner) {
    w->runner = r, r->worker = w;
    if (w->work.sync_grid) w->work.sync_grid = sync_grid;
    if (!xr_add_own_ranges(r)) xr_fail(&w->work, XR_NO_MEMORY, "");
  }
  r->block = block;
  xr_order_begin_block(r);
}

// The block's other threads have had their chance once one has polled a few times.
void xr_check_poll(struct xr_worker *w) {
  struct xr_runner *r = w->runner;
  if (++r->threads[r->thread].polls < POLLS_A_TURN) return;
  for (unsigned i = 0; i < w->thread_count; i++) r->threads[i].polls = 0;
  give_turn(r);
}
