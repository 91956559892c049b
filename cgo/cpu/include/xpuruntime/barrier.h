// A barrier in a word of memory, behind PTX's mbarrier and cuda::barrier.
#pragma once

namespace __xr {
// Lets others run while a thread waits for what lies at an address. Only its block can change shared memory.
__XR_INLINE void wait_at(const volatile void* p) { is_shared(p) ? (void)suspend(XR_PASS) : give_way(); }

template <class = void> struct BarrierWord {
  // From the lowest bit: the arrivals still to come in this phase, those that a phase takes, and the phase.
  unsigned long long state;
  static constexpr unsigned long long field = (1 << 21) - 1;

  void init(unsigned count) { state = count | (unsigned long long)count << 21; }

  // Returns the parity of the phase that it arrives in.
  template <class Completion> unsigned arrive(unsigned count, bool drop, Completion&& complete) {
    __xr_fence(true);
    unsigned long long now = __atomic_sub_fetch(&state, count + (drop ? 1ull * count << 21 : 0), __ATOMIC_ACQ_REL);
    if (!(now & field)) {
      complete();
      __xr_fence(true);
      __atomic_store_n(&state, (now | (now >> 21 & field)) ^ 1ull << 42, __ATOMIC_RELEASE);
    }
    return now >> 42;
  }
  unsigned arrive(unsigned count, bool drop = false) {
    return arrive(count, drop, [] {});
  }

  bool try_wait(unsigned parity) const {
    if (__atomic_load_n(&state, __ATOMIC_ACQUIRE) >> 42 != (parity & 1)) return true;
    return wait_at(this), false;
  }
};
typedef BarrierWord<> Barrier;
}  // namespace __xr
