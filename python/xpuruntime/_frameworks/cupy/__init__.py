"""CuPy. Each part imports only from those above it.

capture    its side of one capture: a private memory pool, and what to keep
library    its arrays, streams and memory, behind the common interface
allocator  has it take its memory from ours
"""

import sys
from typing import Any

cupy: Any = sys.modules["cupy"]


class _Handle:
    """A handle in the form that `cupy.cuda.Stream.from_external` takes."""

    def __init__(self, handle: int, owner: object) -> None:
        self._handle, self._owner = handle, owner

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self._handle


def wrap_stream(handle: int, index: int, owner: object = None) -> Any:
    if handle == 0:
        return cupy.cuda.Stream.null
    if hasattr(cupy.cuda.Stream, "from_external"):
        return cupy.cuda.Stream.from_external(_Handle(handle, owner))
    return cupy.cuda.ExternalStream(handle, index)
