package forkclose

/*
#include <pthread.h>
#include <stdint.h>
#include <unistd.h>

enum { WORDS = 1 << 14 };  // for as many descriptors as Linux allows by default

static uint64_t ours[WORDS];
static pthread_rwlock_t changing = PTHREAD_RWLOCK_INITIALIZER;  // a fork is the writer

static void before_fork(void) { pthread_rwlock_wrlock(&changing); }
static void in_parent(void) { pthread_rwlock_unlock(&changing); }
static void in_child(void) {
  for (int i = 0; i < WORDS; i++)
    for (; ours[i]; ours[i] &= ours[i] - 1) close(64 * i + __builtin_ctzll(ours[i]));
  changing = (pthread_rwlock_t)PTHREAD_RWLOCK_INITIALIZER;
}
static void handle_forks(void) { pthread_atfork(before_fork, in_parent, in_child); }

static void begin_change(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, handle_forks);
  pthread_rwlock_rdlock(&changing);
}
static void end_change(int opened) {
  if (opened >= 0 && opened < 64 * WORDS) __atomic_fetch_or(&ours[opened / 64], 1ull << opened % 64, __ATOMIC_RELAXED);
  pthread_rwlock_unlock(&changing);
}
static void forget(int fd) {
  if (fd >= 0 && fd < 64 * WORDS) __atomic_fetch_and(&ours[fd / 64], ~(1ull << fd % 64), __ATOMIC_RELAXED);
}
*/
import "C"

import (
	"runtime"
	"syscall"
)

// Open returns the descriptor that open makes, which is negative if there is none. Forks wait meanwhile,
// so open must not block.
func Open(open func() (int, error)) (int, error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	C.begin_change()
	fd, err := open()
	if err != nil {
		fd = -1
	}
	C.end_change(C.int(fd))
	return fd, err
}

// Close closes such a descriptor.
func Close(fd int) { CloseWith(fd, func() error { return syscall.Close(fd) }) }

// CloseWith is Close for one that a file owns.
func CloseWith(fd int, close func() error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	C.begin_change()
	C.forget(C.int(fd))
	_ = close() // it is closed whatever the error
	C.end_change(-1)
}
