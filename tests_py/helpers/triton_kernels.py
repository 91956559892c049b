"""Triton reads a kernel's source from its module, which only tests that have Triton import."""

import triton
import triton.language as tl


@triton.jit
def append_digit(x, digit, size: tl.constexpr):
    places = x + tl.arange(0, size)
    tl.store(places, tl.load(places) * 10 + digit)
