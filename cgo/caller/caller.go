package caller

/*
#include <stdint.h>
#include <sys/syscall.h>
#include <unistd.h>

static _Thread_local uint64_t site;

static uint64_t current_site(void) { return site; }
static uintptr_t site_address(void) { return (uintptr_t)&site; }

// It is remembered because a system call takes microseconds in some containers.
static int thread_id(void) {
  static _Thread_local int id;
  return id ? id : (id = syscall(SYS_gettid));
}
*/
import "C"

// Thread returns the id that the system gives the thread.
func Thread() int { return int(C.thread_id()) }

// Site returns the thread's word. It is 0 on Go's own threads.
func Site() uint64 { return uint64(C.current_site()) }

// Address returns where the thread's word lies.
func Address() uintptr { return uintptr(C.site_address()) }
