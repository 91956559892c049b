"""PyTorch, and so Triton. Each part imports only from those above it.

allocator     has it take its memory from ours, with `allocator_classes` and `allocator_queries`
seeds         code that saves and sets the state of the GPU's generator inside a capture
patches       the few of its functions that must know of a capture
conditions    tests of tensors' values that a replay can make again
operations    what is known of each operation, and which a replay cannot repeat
optimizers    what optimizers and schedules keep on the host
history       the part of autograd's graph that a function has made
engine        sees the backward passes of a traced run and of a capture
side_stream   a stream for branches, and what it costs in memory
private_pool  the memory and the streams that it sets aside for graphs
outliner      how short a capture's longest chain could be
branches      spreads a capture's operations over streams
dispatch      sees each operation of a capture
capture       its side of one capture: the random numbers and what to keep
settings      its switches, and which of its modules hold the program's state
exchange      tensors of any layout and dtype, to and from NumPy's arrays and Buffers
processes     sends tensors that view Buffers to other processes
sizes         hands a run sizes that tell how they are used
library       its arrays, streams and memory, behind the common interface
module        a Module that stands for another
"""

import functools
import sys
from typing import Any

from xpuruntime.errors import XpuRuntimeError

torch: Any = sys.modules["torch"]

_OLDEST = "2.4"


@functools.cache
def _release(version: str) -> list[int]:
    return [int(number) for number in version.split(".")[:2]]


def is_before(version: str) -> bool:
    return _release(torch.__version__) < _release(version)


def is_supported() -> bool:
    return not is_before(_OLDEST)


def check_version(op: str, oldest: str = _OLDEST) -> None:
    if is_before(oldest):
        raise XpuRuntimeError(
            f"{op}: PyTorch {torch.__version__} is too old for this; install {oldest} or later"
        )


def wrap_stream(handle: int, index: int, owner: object = None) -> Any:
    if handle == 0:
        return torch.cuda.default_stream(index)
    return torch.cuda.ExternalStream(handle, device=index)
