// Stacks for CUDA threads, and the switch between them. ucontext is 30 times slower, because it
// saves the signal mask.
#define _GNU_SOURCE
#include <sys/mman.h>
#include <unistd.h>

#include "runtime.h"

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

#if defined(__x86_64__)

struct frame { void *r15, *r14, *thread, *work, *entry, *rbp, *resume; };

#define SAVE "push %rbp\n push %rbx\n push %r12\n push %r13\n push %r14\n push %r15\n"
// A jump is predicted from history; a return would be predicted to go back to the fiber just left.
#define RESUME "pop %r15\n pop %r14\n pop %r13\n pop %r12\n pop %rbx\n pop %rbp\n pop %rcx\n jmp *%rcx\n"

__asm__(".pushsection .text\n" FUNCTION(xr_suspend) SAVE
        "mov %rsp, %r9\n push %rax\n call xr_schedule\n mov %rax, %rsp\n mov %rdx, %rax\n" RESUME FUNCTION(xr_switch)
            SAVE "mov %rsp, (%rdi)\n mov %rsi, %rsp\n" RESUME FUNCTION(
                xr_fiber_start) "mov %r12, %rdi\n mov %r13, %rsi\n call *%rbx\n ud2\n"
                                ".popsection\n");

#elif defined(__aarch64__)

struct frame { void *entry, *work, *thread, *x22_to_x29[8], *resume, *d8_to_d15[8]; };

#define REGISTERS(op)                                                                                \
  op " x19, x20, [sp]\n" op " x21, x22, [sp, 16]\n" op " x23, x24, [sp, 32]\n" op " x25, x26, [sp, 48]\n" \
  op " x27, x28, [sp, 64]\n" op " x29, x30, [sp, 80]\n" op " d8, d9, [sp, 96]\n"                     \
  op " d10, d11, [sp, 112]\n" op " d12, d13, [sp, 128]\n" op " d14, d15, [sp, 144]\n"
#define SAVE "hint 34\n sub sp, sp, 160\n" REGISTERS("stp")
#define RESUME REGISTERS("ldp") "add sp, sp, 160\n ret\n"

__asm__(".pushsection .text\n" FUNCTION(xr_suspend) SAVE
        "mov x5, sp\n bl xr_schedule\n mov sp, x0\n mov x0, x1\n" RESUME FUNCTION(xr_switch) SAVE
        "mov x2, sp\n str x2, [x0]\n mov sp, x1\n" RESUME FUNCTION(
            xr_fiber_start) "mov x0, x20\n mov x1, x21\n blr x19\n brk 0\n"
                            ".popsection\n");

#else
#error "the CPU device runs on x86-64 and AArch64"
#endif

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
