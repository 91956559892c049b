"""The exceptions. Bad arguments raise Python's own TypeError and ValueError."""


class XpuRuntimeError(RuntimeError):
    """The base of every error of the runtime."""


class CudaError(XpuRuntimeError):
    """The driver refused a call, or a kernel faulted. `code` and `name` give the CUresult."""

    def __init__(self, message: str = "", code: int = 0, name: str = "") -> None:
        super().__init__(message)
        self.code = code
        self.name = name


class OutOfMemoryError(XpuRuntimeError, MemoryError):
    """A request could not be met, even after reclaiming the cache and collecting garbage."""


class CaptureError(XpuRuntimeError):
    """The call is illegal in a capture, or in the graph's present state."""


class CompileError(XpuRuntimeError):
    """A kernel did not compile or load. The message holds the compiler's own lines."""


class CompileWarning(RuntimeWarning):
    """A kernel compiled with warnings. The message holds the compiler's own lines."""


class ClosedError(XpuRuntimeError):
    """An object was used after `close()` or `free()`."""


class NoDeviceError(XpuRuntimeError):
    """There is no such device, or no driver for it."""


class ForkError(XpuRuntimeError):
    """The process was forked after the runtime's first use."""


class RaceError(XpuRuntimeError):
    """Nothing orders two conflicting accesses to the same bytes."""
