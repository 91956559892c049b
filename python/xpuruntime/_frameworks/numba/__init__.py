"""Numba, of which we know only how to be its `allocator`."""
