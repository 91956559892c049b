"""What we know of the libraries whose arrays and work a graph can hold, a folder for each.

None is ever imported here: one that the user has not imported has no work to capture. So import a
library's folder only once the library is imported. Each part imports only from those above it.

sizes      notes what a run does with the sizes of its arrays
library    the interface to one library's arrays, settings, streams and memory
buffers    our own Buffers behind that interface
waits      has captures and waits for the whole device take turns
outline    what a capture on one stream tells of the branches that another could have
keepalive  what a graph keeps of the frameworks, and for how long
torch      PyTorch, and so Triton
cupy       CuPy
numba      Numba
registry   which libraries are imported, and whose an array is
session    one capture's dealings with all of them
streams    orders a graphed call with the libraries' own current streams
reach      finds the arrays that a call can reach
tasks      has them work on the stream of a task or a stage
"""

import functools
import sys
from collections.abc import Callable
from typing import Any

NAMES = ("torch", "cupy")  # in the order of their bits, as in the C module

# An unknown type may wrap either framework's array, or be a library's that uses the legacy stream.
_ANY_LIBRARY = 0b111
_JAX = ("jax", "jaxlib")
_WITHOUT_CURRENT_STREAM = ("numpy", *_JAX)

# Told of each stream whose handle is read, once there has been a session.
on_handle_read: Callable[[Any], None] | None = None
# And of each tensor that is made a Buffer.
on_import: Callable[[Any], None] | None = None


def bit_of(name: str) -> int:
    """Returns the bit by which Go knows a framework."""
    return 1 << NAMES.index(name)


def _packages_of(kind: type) -> list[str]:
    return [str(base.__module__).partition(".")[0] for base in kind.__mro__]


@functools.lru_cache(maxsize=256)
def libraries_of(kind: type) -> int:
    """Returns the bits of the libraries whose current streams may work on arrays of a type."""
    for package in _packages_of(kind):
        if package in NAMES:
            return bit_of(package)
        if package in _WITHOUT_CURRENT_STREAM:
            return 0
    return _ANY_LIBRARY


@functools.lru_cache(maxsize=256)
def is_immutable(kind: type) -> bool:
    """Says whether arrays of a type must never change, even if DLPack is not told so."""
    return any(package in _JAX for package in _packages_of(kind))


def current_task() -> object:
    """Returns the running asyncio task, or None. A framework's settings cover all of a thread's."""
    asyncio = sys.modules.get("asyncio")
    try:
        return asyncio and asyncio.current_task()
    except RuntimeError:  # no loop is running
        return None


def stream_reader(name: str) -> Callable[[int], Any] | None:
    """Returns what gives a framework's current stream on a GPU: a handle, or what has a `ptr`."""
    if name == "torch":
        return getattr(sys.modules.get("torch._C"), "_cuda_getCurrentRawStream", None)
    return getattr(sys.modules.get("cupy.cuda"), "get_current_stream", None)


def dlpack_on_gpu(index: int, array: Any, **options: Any) -> Any:
    """Asks for a capsule with that GPU current in PyTorch, which may not follow the driver's."""
    cuda = sys.modules.get("torch.cuda")
    if cuda is None or not cuda.is_initialized() or cuda.current_device() == index:
        return array.__dlpack__(**options)
    with cuda.device(index):
        return array.__dlpack__(**options)


def imported() -> tuple[str, ...]:
    """Returns the names of the frameworks that the user has imported."""
    return tuple([name for name in NAMES if sys.modules.get(name) is not None])
