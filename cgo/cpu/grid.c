// Cooperative launches. Each block runs on a thread of its own, which sleeps at the grid's barrier.
// Those threads are not the pool's, so no launch waits for what another holds.
#define _GNU_SOURCE
#include <signal.h>

#include "runtime.h"

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;

void xr_sync_grid(struct xr_work *work) {
  struct xr_job *job = ((struct xr_worker *)work)->job;
  pthread_mutex_lock(&mutex);
  uint64_t generation = job->generation;
  if (++job->arrived == job->blocks) {
    job->arrived = 0, job->generation++;
    pthread_cond_broadcast(&changed);
  }
  while (job->generation == generation && !job->returned) pthread_cond_wait(&changed, &mutex);
  bool opened = job->generation != generation;
  pthread_mutex_unlock(&mutex);
  if (!opened) xr_fail(work, XR_DEADLOCKED, "a block waits for the whole grid, of which another block has returned");
}

// A block that fails has returned too, and its failure is the one that stays.
static void note_return(struct xr_job *job) {
  pthread_mutex_lock(&mutex);
  job->returned++;
  if (job->arrived) pthread_cond_broadcast(&changed);
  pthread_mutex_unlock(&mutex);
}

static void *run_block(void *job) {
  char signal_stack[XR_SIGNAL_STACK_SIZE];
  sigaltstack(&(stack_t){.ss_sp = signal_stack, .ss_size = sizeof signal_stack}, NULL);
  xr_work_on(job, false);
  note_return(job);
  sigaltstack(&(stack_t){.ss_flags = SS_DISABLE}, NULL);
  return NULL;
}

void xr_run_together(struct xr_job *job) {
  pthread_t threads[job->blocks];
  uint64_t started = 0;
  while (started + 1 < job->blocks && xr_start_thread(&threads[started], run_block, job)) started++;
  if (started + 1 < job->blocks) xr_record_failure(job, XR_NO_MEMORY, "");
  xr_work_on(job, false);
  note_return(job);
  while (started) pthread_join(threads[--started], NULL);
}
