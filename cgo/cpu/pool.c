// The helper threads. A launch never depends on them: its caller runs blocks too, so a long
// kernel that holds every helper cannot stop another stream's kernel.
#define _GNU_SOURCE
#include <pthread.h>
#include <signal.h>

#include "runtime.h"

enum {
  // Threads beyond the cores exist only while blocks wait for one another.
  MAX_EXTRA_THREADS = 512,
  THREAD_STACK_SIZE = 512 * 1024,
  DISMISS_SPIN_NANOS = 50000,
};

static pthread_mutex_t mutex = XR_BRIEF_MUTEX;
static pthread_cond_t work_posted = PTHREAD_COND_INITIALIZER, helper_left = PTHREAD_COND_INITIALIZER;

// Guarded by mutex.
static struct xr_job *open_jobs;  // those that want helpers, oldest first
static int threads, idle_threads, wanted;

static void close_job(struct xr_job *job) {
  struct xr_job **link = &open_jobs;
  while (*link != job) link = &(*link)->next_open;
  *link = job->next_open;
  wanted -= job->wanted;
  job->wanted = 0;
}

static void *help(void *unused) {
  char signal_stack[XR_SIGNAL_STACK_SIZE];
  sigaltstack(&(stack_t){.ss_sp = signal_stack, .ss_size = sizeof signal_stack}, NULL);
  pthread_setname_np(pthread_self(), "xpuruntime-cpu");

  pthread_mutex_lock(&mutex);
  for (;;) {
    while (!open_jobs) pthread_cond_wait(&work_posted, &mutex);
    struct xr_job *job = open_jobs;
    int cores = job->launch.cores;
    idle_threads--, wanted--;
    if (!--job->wanted) close_job(job);
    __atomic_add_fetch(&job->helpers, 1, __ATOMIC_RELAXED);
    pthread_mutex_unlock(&mutex);

    xr_work_on(job, false);

    pthread_mutex_lock(&mutex);
    if (!__atomic_sub_fetch(&job->helpers, 1, __ATOMIC_RELEASE)) pthread_cond_broadcast(&helper_left);
    if (threads >= cores) break;
    idle_threads++;
  }
  threads--;
  pthread_mutex_unlock(&mutex);
  sigaltstack(&(stack_t){.ss_flags = SS_DISABLE}, NULL);
  return unused;
}

// Helpers take only the signals that a kernel itself raises.
bool xr_start_thread(pthread_t *thread, void *(*run)(void *), void *argument) {
  sigset_t blocked, previous;
  sigfillset(&blocked);
  sigdelset(&blocked, SIGSEGV), sigdelset(&blocked, SIGBUS), sigdelset(&blocked, SIGFPE), sigdelset(&blocked, SIGILL);
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, THREAD_STACK_SIZE);
  pthread_sigmask(SIG_SETMASK, &blocked, &previous);
  bool started = !pthread_create(thread, &attributes, run, argument);
  pthread_sigmask(SIG_SETMASK, &previous, NULL);
  pthread_attr_destroy(&attributes);
  return started;
}

void xr_recruit(struct xr_job *job, int helpers, bool beyond_cores) {
  if (helpers < 1) return;
  pthread_mutex_lock(&mutex);
  if (!job->wanted) {
    struct xr_job **link = &open_jobs;
    while (*link) link = &(*link)->next_open;
    *link = job, job->next_open = NULL;
  }
  if (job->wanted < helpers) wanted += helpers - job->wanted, job->wanted = helpers;
  int limit = job->launch.cores - 1 + (beyond_cores ? MAX_EXTRA_THREADS : 0);
  for (pthread_t thread; idle_threads < wanted && threads < limit && xr_start_thread(&thread, help, NULL);) {
    pthread_detach(thread);
    threads++, idle_threads++;
  }
  pthread_mutex_unlock(&mutex);
  if (helpers == 1) {
    pthread_cond_signal(&work_posted);
  } else {
    pthread_cond_broadcast(&work_posted);
  }
}

// Returns once no helper is at work on the job, or can join it.
void xr_dismiss(struct xr_job *job) {
  pthread_mutex_lock(&mutex);
  if (job->helpers) {
    pthread_mutex_unlock(&mutex);
    int64_t deadline = xr_now() + DISMISS_SPIN_NANOS;
    while (__atomic_load_n(&job->helpers, __ATOMIC_ACQUIRE) && xr_now() < deadline) continue;
    pthread_mutex_lock(&mutex);
  }
  while (job->helpers) pthread_cond_wait(&helper_left, &mutex);
  if (job->wanted) close_job(job);
  pthread_mutex_unlock(&mutex);
}
