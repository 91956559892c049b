"""The exceptions. Bad arguments raise Python's own TypeError and ValueError."""


class XpuRuntimeError(RuntimeError):
    """The base of the runtime's own errors.

    A message names the operation, the cause and the remedy. Bad arguments raise Python's
    `TypeError`, `ValueError`, `OverflowError` or `IndexError` instead, and a wait that outlasts its
    `timeout` raises `TimeoutError`.
    """


class CudaError(XpuRuntimeError):
    """The driver refused a call, or a kernel faulted.

    A refused call may be made again. After a kernel's fault the device is unusable until the
    process restarts.

    Attributes:
        code: The `CUresult`, such as 700.
        name: Its name, such as `"CUDA_ERROR_ILLEGAL_ADDRESS"`.
    """

    def __init__(self, message: str = "", code: int = 0, name: str = "") -> None:
        super().__init__(message)
        self.code = code
        self.name = name


class OutOfMemoryError(XpuRuntimeError, MemoryError):
    """The memory or `MemoryManager.limit` ran out, with the cache and garbage already reclaimed.

    It is also a `MemoryError`. The runtime goes on working.
    """


class CaptureError(XpuRuntimeError):
    """The call is not allowed in a capture, or in the graph's present state.

    A `GraphExecutor` in the mode `"graph_only"` also raises it for a call that has no graph.
    """


class CompileError(XpuRuntimeError):
    """Source did not build or load, or there is no compiler. The message quotes the compiler."""


class CompileWarning(RuntimeWarning):
    """A kernel compiled with warnings, which this quotes. A build from the cache repeats them."""


class ClosedError(XpuRuntimeError):
    """An object was used after `close()` or `free()`."""


class NoDeviceError(XpuRuntimeError):
    """There is no such device, or no driver for it."""


class ForkError(XpuRuntimeError):
    """This process was forked from one that had already used the runtime.

    Start it with `spawn` or `forkserver`, or fork before the first use.
    """


class RaceError(XpuRuntimeError):
    """Under `check_races`, nothing in the program orders two conflicting accesses."""


class KernelError(XpuRuntimeError):
    """Under `check_kernels`, a kernel is faulty. The device stays usable.

    Attributes:
        kind: `"out_of_bounds"`, `"misaligned"`, `"uninitialized"`, `"race"`, `"barrier"`,
            `"const_write"` or `"undefined"`.
    """

    def __init__(self, message: str = "", kind: str = "") -> None:
        super().__init__(message)
        self.kind = kind
