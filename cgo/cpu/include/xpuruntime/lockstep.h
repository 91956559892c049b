// What the compiler driver puts around uses of volatile memory, for older code that counts on a warp moving as one.
#pragma once

namespace __xr {
__XR_STATE unsigned reading_turns;

__XR_INLINE constexpr void step(unsigned place) {
  if (!__builtin_is_constant_evaluated()) suspend(XR_STEP, place);
}

// Marks a turn of a loop that only reads. Its lanes need no order, but they may be waiting for the warp's others.
// A checked launch must take the same order on every run, whatever ran before.
__XR_INLINE constexpr void step_seldom(unsigned place) {
  if (__builtin_is_constant_evaluated()) return;
  if (checked || __builtin_expect(++reading_turns % XR_TURNS_A_POLL == 0, 0)) step(place);
}

template <class T> constexpr bool is_object = __is_class(T) || __is_union(T);

// An object is read by its own operators, which have steps. Only the likes of a volatile __half have to be copied.
template <class T, class = void> struct Operand { typedef T&& type; };
template <class T>
struct Operand<volatile T&, typename If<__is_trivially_copyable(T) && __is_constructible(T, volatile T&), void>::type> {
  typedef T type;
};

// In `a = StepAfter{place} = b`, every lane reads b before any writes a.
struct StepAfter {
  unsigned place;

  template <class T, class = typename If<!is_object<T>, T>::type> __XR_INLINE constexpr T operator=(T value) const {
    return step(place), value;
  }
  template <class T, class Held = typename If<is_object<Same<T>>, Operand<T>>::type::type>
  __XR_INLINE constexpr Held operator=(T&& object) const {
    Held held(static_cast<T&&>(object));
    return step(place), static_cast<Held&&>(held);
  }
};
}  // namespace __xr

// The cleanup of a variable that a called function starts with. Unlike a destructor, it is allowed in constexpr code.
__XR_INLINE constexpr void __xr_leave(int*) { __xr::step(XR_LEAVING); }
