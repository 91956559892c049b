// Runs a launch: the caller and any helpers claim runs of blocks until none is left.
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

#include "runtime.h"

enum {
  WORTH_SHARING_NANOS = 40000,  // about what it takes to wake a helper
  STALL_NANOS = 1000000,
  POLLS_PER_CHECK = 64,
  CHUNKS_PER_CORE = 8,
  MAX_CHUNK = 1 << 20,
  ARGS_ALIGNMENT = 256,
};

// What belongs to an OS thread. Dynamic shared memory does, because kernels keep references to
// it in thread-local variables.
struct host_thread {
  struct xr_worker *running;
  char underrun[XR_SHARED_PADDING] __attribute__((aligned(4096)));
  char dynamic_shared[XR_MAX_SHARED];
  char overrun[XR_SHARED_PADDING];
};

static pthread_once_t once = PTHREAD_ONCE_INIT;
static pthread_key_t host_key;

static pthread_mutex_t idle_mutex = XR_BRIEF_MUTEX;
static struct xr_worker *idle_workers;
static int idle_count;

int64_t xr_now(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000000000LL + now.tv_nsec;
}

static long long nanoseconds(void) { return xr_now(); }

static void free_host_thread(void *host) { munmap(host, sizeof(struct host_thread)); }

static void set_up(void) {
  pthread_key_create(&host_key, free_host_thread);
  xr_catch_faults();
}

void xr_set_up(void) { pthread_once(&once, set_up); }

static struct host_thread *this_host_thread(void) {
  struct host_thread *host = pthread_getspecific(host_key);
  if (host) return host;
  host = mmap(NULL, sizeof *host, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (host == MAP_FAILED) return NULL;
  pthread_setspecific(host_key, host);
  return host;
}

struct xr_worker *xr_running_worker(void) {
  struct host_thread *host = pthread_getspecific(host_key);
  return host ? host->running : NULL;
}

static int status_of(struct xr_job *job) { return __atomic_load_n(&job->status, __ATOMIC_RELAXED); }

void xr_record_failure(struct xr_job *job, int status, const char *message) {
  int done = XR_DONE;
  if (__atomic_compare_exchange_n(&job->status, &done, status, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {
    strncpy(job->message, message, XR_MESSAGE_SIZE - 1);
  }
}

static void leave_fibers(struct xr_worker *w) {
  void *abandoned;
  xr_switch(&abandoned, w->host_sp);
}

void xr_fail(struct xr_work *work, int status, const char *message) {
  struct xr_worker *w = (struct xr_worker *)work;
  xr_record_failure(w->job, status, message);
  w->scheduling = false;
  for (w->free_count = 0; w->free_count + 1 < w->stack_count; w->free_count++) {
    w->free_stacks[w->free_count] = w->stack_count - 1 - w->free_count;
  }
  leave_fibers(w);
}

// Formats before taking stdout's lock, so that a bad pointer cannot fault while it is held.
static void print(struct xr_work *work, const char *format, va_list args) {
  char line[512], *text = line;
  va_list again;
  va_copy(again, args);
  int length = vsnprintf(line, sizeof line, format, args);
  if (length >= (int)sizeof line) length = vasprintf(&text, format, again);
  va_end(again);
  if (length < 0) return;
  struct xr_worker *w = (struct xr_worker *)work;
  if (!w->runner || xr_check_print(w, text, length)) fwrite(text, 1, length, stdout);
  if (text != line) free(text);
  __atomic_store_n(&w->job->printed, true, __ATOMIC_RELAXED);
}

// A block that keeps polling while no new block starts may be waiting for one that has no core.
void xr_note_poll(struct xr_worker *w) {
  if (++w->polls % POLLS_PER_CHECK) return;
  struct xr_job *job = w->job;
  if (status_of(job) != XR_DONE) xr_fail(&w->work, XR_TRAPPED, "");
  uint64_t next = __atomic_load_n(&job->next_block, __ATOMIC_RELAXED);
  int64_t now = xr_now();
  if (next != w->stalled_at_block) {
    w->stalled_at_block = next, w->stalled_since = now;
  } else if (next < job->blocks && !job->launch.cooperative && now - w->stalled_since > STALL_NANOS) {
    w->stalled_since = now;
    xr_recruit(job, 1, true);
  }
  sched_yield();
}

static void free_worker(struct xr_worker *w) {
  xr_free_stacks(w);
  free(w);
}

static struct xr_worker *take_worker(void) {
  pthread_mutex_lock(&idle_mutex);
  struct xr_worker *w = idle_workers;
  if (w) idle_workers = w->next_idle, idle_count--;
  pthread_mutex_unlock(&idle_mutex);
  if (w || !(w = calloc(1, sizeof *w))) return w;
  w->work = (struct xr_work){.suspend = xr_suspend, .fail = xr_fail, .print = print, .nanoseconds = nanoseconds};
  if (xr_add_stack(w)) return w;
  free_worker(w);
  return NULL;
}

static void return_worker(struct xr_worker *w, int cores) {
  pthread_mutex_lock(&idle_mutex);
  bool keep = idle_count < cores + 8;
  if (keep) w->next_idle = idle_workers, idle_workers = w, idle_count++;
  pthread_mutex_unlock(&idle_mutex);
  if (!keep) free_worker(w);
}

static int helpers_for(const struct xr_job *job) {
  return (job->blocks < (uint64_t)job->launch.cores ? (int)job->blocks : job->launch.cores) - 1;
}

// The first fiber of a worker. A launch that was expected to be short gets helpers once it is not.
static void run_chunks(struct xr_work *work, unsigned may_recruit) {
  struct xr_worker *w = (struct xr_worker *)work;
  struct xr_job *job = w->job;
  while (status_of(job) == XR_DONE) {
    uint64_t first = __atomic_fetch_add(&job->next_block, job->chunk, __ATOMIC_RELAXED);
    if (first >= job->blocks) break;
    if (may_recruit && first && xr_now() - w->began > WORTH_SHARING_NANOS) {
      may_recruit = false;
      xr_recruit(job, helpers_for(job), false);
    }
    uint64_t row = first / work->grid[0];
    work->first_block[0] = first % work->grid[0];
    work->first_block[1] = row % work->grid[1];
    work->first_block[2] = row / work->grid[1];
    work->block_count = job->blocks - first < job->chunk ? job->blocks - first : job->chunk;
    w->blocks_run += work->block_count;
    if (job->checked) xr_check_block(w, first);
    job->kernel->entry(work, 0);
    if (job->launch.cooperative) break;
  }
  leave_fibers(w);
}

// Returns the mean time of the blocks that this thread ran.
int64_t xr_work_on(struct xr_job *job, bool may_recruit) {
  struct host_thread *host = this_host_thread();
  struct xr_worker *w = host ? take_worker() : NULL;
  if (!w) {
    xr_record_failure(job, XR_NO_MEMORY, "");
    return 0;
  }
  struct xr_work *work = &w->work;
  memcpy(work->grid, job->launch.grid, sizeof work->grid);
  memcpy(work->block, job->launch.block, sizeof work->block);
  work->args = job->args;
  work->sync_grid = job->launch.cooperative ? xr_sync_grid : NULL;
  work->dynamic_shared = host->dynamic_shared;
  work->dynamic_shared_size = job->launch.shared_size;
  work->static_shared = (char *)job->kernel->touch_tls() - job->kernel->tls_anchor;
  work->static_shared_size = job->kernel->tls_size;
  w->job = job, w->runner = NULL;
  w->thread_count = work->block[0] * work->block[1] * work->block[2];
  w->stalled_at_block = w->blocks_run = 0;
  w->began = xr_now();

  host->running = w;
  xr_switch(&w->host_sp, xr_new_fiber(w, 0, run_chunks, may_recruit));
  host->running = NULL;
  int64_t block_nanos = (xr_now() - w->began) / (w->blocks_run ? w->blocks_run : 1) + 1;
  return_worker(w, job->launch.cores);
  return block_nanos;
}

static void share_out(struct xr_job *job) {
  int64_t *estimate = &job->kernel->block_nanos;
  int64_t expected = __atomic_load_n(estimate, __ATOMIC_RELAXED);
  bool alone = expected && (double)expected * job->blocks < WORTH_SHARING_NANOS;

  // A block must not wait for one that is queued behind it in the same chunk.
  uint64_t chunk = job->kernel->polls ? 1 : job->blocks / (alone ? 4 : CHUNKS_PER_CORE * job->launch.cores);
  job->chunk = chunk < 1 ? 1 : chunk > MAX_CHUNK ? MAX_CHUNK : chunk;

  if (!alone) xr_recruit(job, helpers_for(job), false);
  // The whole launch's time would not do: helpers shorten it, and the next would go without them.
  int64_t measured = xr_work_on(job, alone);
  // It falls slowly, for kernels whose launches are short and long by turns.
  __atomic_store_n(estimate, measured > expected / 2 ? measured : expected / 2, __ATOMIC_RELAXED);
  xr_dismiss(job);
}

int xr_run(struct xr_kernel *kernel, struct xr_launch launch, const void *args, char *message) {
  xr_set_up();
  char room[launch.args_size + ARGS_ALIGNMENT];
  char *aligned_args = room + (-(uintptr_t)room & (ARGS_ALIGNMENT - 1));
  if (launch.args_size) memcpy(aligned_args, args, launch.args_size);

  struct xr_job job = {.kernel = kernel, .launch = launch, .args = aligned_args, .chunk = 1, .message = message};
  job.blocks = (uint64_t)launch.grid[0] * launch.grid[1] * launch.grid[2];
  if (launch.cooperative) {
    xr_run_together(&job);
  } else if (job.blocks > 1) {
    share_out(&job);
  } else {
    xr_work_on(&job, false);
  }
  if (job.printed) fflush(stdout);
  return job.status;
}
