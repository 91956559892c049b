"""Solves a 2-D Poisson problem by conjugate gradients, with one replay of one graph.

    python examples/conjugate_gradient.py [--size 256] [--tolerance 1e-8]

The loop and its test for convergence run on the device, so the host takes no part between the
replay and the answer. The answer is checked against SciPy's direct solver.
"""

import argparse
import sys
import time

import numpy as np

import xpuruntime as xr

BLOCK = 256
NAMES = ("start", "search", "descend")

# An iteration has two sums over the grid, and so two kernels. Each leaves one partial sum a block,
# and every block of the next adds those up for itself, which spares a pass and all atomics. The
# order of the additions is fixed, so every run takes the same iterations.
SOURCE = """
constexpr int BLOCK = 256;  // also the most blocks, so that a thread loads one partial sum

// The items of `state`. A struct might hide a pointer, which keeps a kernel in order with all else.
enum {
    RESIDUAL, PREVIOUS,  // the squared norm of r, now and an iteration ago
    GOAL,                // the value of it at which to stop
    BETA, ITERATIONS
};

#define EACH_POINT(i) \\
    for (int i = blockIdx.x * BLOCK + threadIdx.x; i < n * n; i += gridDim.x * BLOCK)

// Returns the sum over the block, in every thread.
__device__ double block_sum(double value, double* warps) {
    for (int lanes = 16; lanes > 0; lanes /= 2) value += __shfl_down_sync(~0u, value, lanes);
    if (threadIdx.x % 32 == 0) warps[threadIdx.x / 32] = value;
    __syncthreads();
    double sum = 0;
    for (int warp = 0; warp < BLOCK / 32; warp++) sum += warps[warp];
    return sum;
}

__device__ void leave_sum(double value, double* sums) {
    __shared__ double warps[BLOCK / 32];
    value = block_sum(value, warps);
    if (threadIdx.x == 0) sums[blockIdx.x] = value;
}

__device__ double total(const double* sums) {
    __shared__ double warps[BLOCK / 32];
    return block_sum(threadIdx.x < gridDim.x ? sums[threadIdx.x] : 0, warps);
}

__device__ bool first_thread() { return blockIdx.x == 0 && threadIdx.x == 0; }

// x = p = 0, r = b
extern "C" __global__ void start(int n, const double* b, double* x, double* r, double* p,
                                 double* r_sums, double* state, int* again) {
    double sum = 0;
    EACH_POINT(i) {
        x[i] = p[i] = 0;
        r[i] = b[i];
        sum += b[i] * b[i];
    }
    leave_sum(sum, r_sums);
    if (first_thread()) state[PREVIOUS] = state[ITERATIONS] = 0, *again = 1;
}

// Tests for convergence, and sets q = A (r + beta p), for the five-point Laplacian with zero on the
// boundary. Neighbours still read p, so the new direction is only stored by the next kernel.
extern "C" __global__ void search(int n, const double* r, const double* p, double* q,
                                  const double* r_sums, double* q_sums, double tolerance,
                                  long long max_iterations, double* state, int* again) {
    double previous = state[PREVIOUS], residual = total(r_sums), sum = 0;
    double beta = previous > 0 ? residual / previous : 0;
    EACH_POINT(i) {
        int row = i / n, column = i % n;
        double direction = r[i] + beta * p[i], product = 4 * direction;
        if (row > 0) product -= r[i - n] + beta * p[i - n];
        if (row < n - 1) product -= r[i + n] + beta * p[i + n];
        if (column > 0) product -= r[i - 1] + beta * p[i - 1];
        if (column < n - 1) product -= r[i + 1] + beta * p[i + 1];
        q[i] = product;
        sum += direction * product;
    }
    leave_sum(sum, q_sums);
    if (first_thread()) {
        if (state[ITERATIONS] == 0) state[GOAL] = tolerance * tolerance * residual;
        *again = residual > state[GOAL] && state[ITERATIONS] < max_iterations;
        state[RESIDUAL] = residual, state[BETA] = beta;
    }
}

// p = r + beta p, x += alpha p, r -= alpha q
extern "C" __global__ void descend(int n, double* x, double* r, double* p, const double* q,
                                   double* r_sums, const double* q_sums, double* state,
                                   const int* again) {
    bool converged = !*again;
    double residual = state[RESIDUAL], beta = state[BETA], sum = 0;
    double alpha = residual / total(q_sums);
    if (converged) return;
    EACH_POINT(i) {
        double direction = r[i] + beta * p[i], left = r[i] - alpha * q[i];
        p[i] = direction;
        x[i] += alpha * direction;
        r[i] = left;
        sum += left * left;
    }
    leave_sum(sum, r_sums);
    if (first_thread()) state[PREVIOUS] = residual, state[ITERATIONS] += 1;
}
"""
STATE = np.dtype([(name, "f8") for name in ("residual", "previous", "goal", "beta", "iterations")])


def block_count(n: int) -> int:
    return min(-(-n * n // BLOCK), BLOCK)


class Solver:
    """A graph that solves A x = b on an n by n grid, for whatever `b` holds at the replay."""

    def __init__(self, b: xr.Buffer, tolerance: float) -> None:
        n = len(b)
        blocks, limit = block_count(n), max_iterations(n)
        kernels = xr.Module(SOURCE, *NAMES)
        self.tolerance = xr.Param(tolerance)
        self.x = x = xr.empty_like(b)
        self._state = state = xr.zeros(len(STATE), "float64")

        # `descend` only reads the flag, so a parallel graph tests it while that kernel runs.
        self.graph = xr.GraphCapture(parallel=True)
        with self.graph:
            # These belong to the graph, which keeps their memory once the names are gone.
            r, p, q = (xr.empty_like(b) for _ in range(3))
            r_sums, q_sums = xr.empty(blocks, "float64"), xr.empty(blocks, "float64")
            again = xr.empty(1, "int32")

            def launch(name: str, *args: object) -> None:
                xr.current_stream().launch(kernels[name], blocks, BLOCK, n, *args)

            launch("start", b, x, r, p, r_sums, state, again)
            with self.graph.while_(again):
                launch("search", r, p, q, r_sums, q_sums, self.tolerance, limit, state, again)
                launch("descend", x, r, p, q, r_sums, q_sums, state, again)

    def outcome(self) -> tuple[int, bool]:
        """Waits for the replay, and returns its iterations and whether they converged."""
        state = self._state.numpy().view(STATE)[0]
        return int(state["iterations"]), bool(state["residual"] <= state["goal"])


def max_iterations(n: int) -> int:
    """A bound that ends the loop even if the tolerance cannot be reached."""
    return 20 * n


def charges(n: int) -> np.ndarray:
    """The right-hand side: a positive and a negative charge in the unit square."""
    y, x = np.mgrid[1 : n + 1, 1 : n + 1] / (n + 1)
    positive = np.exp(-100 * ((x - 0.3) ** 2 + (y - 0.4) ** 2))
    negative = np.exp(-200 * ((x - 0.7) ** 2 + (y - 0.65) ** 2))
    return (positive - negative) / (n + 1) ** 2


def solve_with_scipy(b: np.ndarray) -> np.ndarray:
    try:
        from scipy import sparse
        from scipy.sparse.linalg import spsolve
    except ImportError:
        sys.exit("Checking the answer needs SciPy: pip install scipy")
    line = sparse.diags([-1.0, 2.0, -1.0], [-1, 0, 1], shape=b.shape)
    return spsolve(sparse.kronsum(line, line, format="csc"), b.ravel()).reshape(b.shape)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--size", type=int, help="grid points a side (256; on the CPU, 64)")
    parser.add_argument("--tolerance", type=float, default=1e-8, help="of the relative residual")
    options = parser.parse_args()
    device = xr.current_device()
    n = options.size if options.size is not None else 256 if device.kind == "cuda" else 64
    if not 2 <= n <= 32768:
        parser.error("--size must be from 2 to 32768")
    if not 0 < options.tolerance < 1:
        parser.error("--tolerance must be between 0 and 1")

    b = charges(n)
    solver = Solver(xr.to_device(b), options.tolerance)
    begun = time.perf_counter()
    solver.graph.replay()
    iterations, converged = solver.outcome()
    milliseconds = (time.perf_counter() - begun) * 1e3
    print(f"{device.name} ({device}), {n} x {n} grid")
    print(f"{iterations} iterations in one replay of {len(solver.graph.nodes)} nodes")
    print(f"{milliseconds:.1f} ms, {milliseconds * 1e3 / iterations:.1f} us an iteration")
    if not converged:
        sys.exit("The solver did not converge: try a larger --tolerance")

    expected = solve_with_scipy(b)
    error = np.linalg.norm(solver.x.numpy() - expected) / np.linalg.norm(expected)
    # A relative residual bounds the relative error only up to A's condition number.
    condition = 1 / np.tan(np.pi / (2 * n + 2)) ** 2
    if not error <= condition * max(options.tolerance, 1e-14):
        sys.exit(f"The answer differs from SciPy's by {error:.1e}")
    print(f"matches SciPy: relative error {error:.1e}")


if __name__ == "__main__":
    main()
