// Stacks for CUDA threads, and the switch between them. ucontext is 30 times slower, because it
// saves the signal mask.
#define _GNU_SOURCE
#include <sys/mman.h>
#include <unistd.h>

#include "runtime.h"

#ifndef __x86_64__
#error "xpuruntime runs only on x86-64 processors"
#endif

enum {
  // CUDA's limit of 512 KiB a thread, and room for the C library. It is an even number of pages
  // of any size, so with a guard page the stacks spread over all the sets of the TLB.
  STACK_SIZE = 640 * 1024,
  // Each guard costs two of the 65,530 mappings that a process may have.
  MAX_GUARDS = 4096,
  // Only a worker's first stacks, which are the most used, get one.
  GUARDED_STACKS = 64,
};

static int guards;

bool xr_add_stack(struct xr_worker *w) {
  if (!w->stacks) {
    w->stack_spacing = STACK_SIZE + getpagesize();
    size_t size = w->stack_spacing * XR_MAX_THREADS;
    char *stacks = mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (stacks == MAP_FAILED) return false;
    madvise(stacks, size, MADV_NOHUGEPAGE);
    w->stacks = stacks;
  }
  bool guarded = w->stack_count < GUARDED_STACKS && __atomic_add_fetch(&guards, 1, __ATOMIC_RELAXED) <= MAX_GUARDS;
  size_t skip = guarded ? getpagesize() : 0;
  if (mprotect(w->stacks + w->stack_spacing * w->stack_count + skip, w->stack_spacing - skip, PROT_READ | PROT_WRITE)) {
    return false;
  }
  w->stack_count++;
  return true;
}

void xr_free_stacks(struct xr_worker *w) {
  if (w->stacks) munmap(w->stacks, w->stack_spacing * XR_MAX_THREADS);
  __atomic_sub_fetch(&guards, w->stack_count < GUARDED_STACKS ? w->stack_count : GUARDED_STACKS, __ATOMIC_RELAXED);
}

#define FUNCTION(name) ".globl " #name "\n.hidden " #name "\n.type " #name ", %function\n.p2align 4\n" #name ":\n"

XR_INTERNAL void xr_fiber_start(void);

struct frame { void *r15, *r14, *thread, *work, *entry, *rbp, *resume; };

#define SAVE "push %rbp\n push %rbx\n push %r12\n push %r13\n push %r14\n push %r15\n"
// A jump is predicted from history; a return would be predicted to go back to the fiber just left.
#define RESUME "pop %r15\n pop %r14\n pop %r13\n pop %r12\n pop %rbx\n pop %rbp\n pop %rcx\n jmp *%rcx\n"

// clang-format off
__asm__(".pushsection .text\n"
        FUNCTION(xr_suspend) SAVE
        "mov %rsp, %r9\n push %rax\n call xr_schedule\n mov %rax, %rsp\n mov %rdx, %rax\n" RESUME
        FUNCTION(xr_switch) SAVE
        "mov %rsp, (%rdi)\n mov %rsi, %rsp\n" RESUME
        FUNCTION(xr_fiber_start)
        "mov %r12, %rdi\n mov %r13, %rsi\n call *%rbx\n ud2\n"
        ".popsection\n");
// clang-format on

void *xr_new_fiber(struct xr_worker *w, unsigned stack, xr_entry *entry, unsigned first_thread) {
  // Tops that were all a whole number of pages apart would fight over a few cache sets.
  char *top = w->stacks + w->stack_spacing * (stack + 1) - (stack * 5 % 48) * 64;
  struct frame *frame = (struct frame *)top - 1;
  frame->entry = (void *)entry;
  frame->work = w;
  frame->thread = (void *)(uintptr_t)first_thread;
  frame->resume = (void *)xr_fiber_start;
  return frame;
}
