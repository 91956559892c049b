"""What is given up before an allocation fails."""

import gc
from collections.abc import Callable

# Set once a graphed function exists. Its graphs only save time, so they may go.
evict_graphs: Callable[[], object] | None = None


def release_memory() -> None:
    """Lets go of the Buffers that garbage and idle graphs hold."""
    if evict_graphs is not None:
        evict_graphs()
    gc.collect()
