"""What a capture on one stream tells of the branches that another could have."""

from __future__ import annotations

import dataclasses


@dataclasses.dataclass
class Outline:
    size: int = 0  # in nodes of other libraries
    depth: int = 0  # the longest chain of those, if only conflicts ordered them
    # The counts of PyTorch's operations after which comes work that it does not tell of.
    joins: set[int] = dataclasses.field(default_factory=set)
    sizes: list[int] = dataclasses.field(default_factory=list)  # of each one's largest result
    allowance: int = 0  # how many more bytes the branches may take
