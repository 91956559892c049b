"""A kernel of Numba's that is never unloaded, since that would hang behind a closed gate."""

import numpy as np
from numba import cuda

np.row_stack = np.vstack  # numba-cuda 0.30 needs this name to compile, and NumPy 2.5 lacks it


@cuda.jit
def increment(x):
    x[cuda.threadIdx.x] += 1
