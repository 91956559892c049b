"""What we know of the libraries whose arrays and work a graph can hold, a folder for each.

None is ever imported here: one that the user has not imported has no work to capture. So import a
library's folder only once the library is imported. Each part imports only from those above it.

library    the interface to one library's arrays, settings, streams and memory
buffers    our own Buffers behind that interface
waits      has captures and waits for the whole device take turns
keepalive  what a graph keeps of the frameworks, and for how long
torch      PyTorch, and so Triton
cupy       CuPy
numba      Numba
registry   which libraries are imported, and whose an array is
session    one capture's dealings with all of them
streams    orders a graphed call with the libraries' own current streams
"""

import sys
from collections.abc import Callable
from typing import Any

# Told of each stream whose handle is read, once there has been a session.
on_handle_read: Callable[[Any], None] | None = None
# And of each tensor that is made a Buffer.
on_import: Callable[[Any], None] | None = None


def imported() -> tuple[str, ...]:
    """Returns the names of the frameworks that the user has imported."""
    return tuple([name for name in ("torch", "cupy") if sys.modules.get(name) is not None])
