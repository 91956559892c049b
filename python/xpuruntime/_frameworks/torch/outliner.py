"""Works out from its operations' schemas how short a capture's longest chain could be."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from typing import Any, NamedTuple

from xpuruntime._frameworks.library import Span, Spans
from xpuruntime._frameworks.outline import Outline
from xpuruntime._frameworks.torch.operations import Operation, span_of, storages_of, tensors_in


class Access(NamedTuple):
    """The storages that an operation takes, and those of them that it writes, by identity."""

    facts: Operation
    taken: dict[int, Any]
    written: dict[int, Any]

    @classmethod
    def of(cls, facts: Operation, args: Any, kwargs: Any, tensors: list[Any]) -> Access:
        taken = {each._cdata: each for each in storages_of(tensors)}
        written = {each._cdata: each for each in storages_of(facts.may_write(args, kwargs))}
        return cls(facts, taken | written, written)

    def made(self, result: Any) -> list[Any]:
        return [s for s in storages_of(tensors_in((result,))) if s._cdata not in self.taken]


class Outliner:
    """Is told of each operation, with the number of nodes that the graph then has."""

    def __init__(self, outline: Outline) -> None:
        self.outline = outline
        self._count = self._floor = 0
        self._written: dict[int, int] = {}  # the depth of each storage's last write
        self._used: dict[int, int] = {}  # and of its last use
        self._made: list[Span] = []

    def before(self, access: Access | None, size: int) -> None:
        """An operation with no `access` may touch anything."""
        outline = self.outline
        if size > outline.size:
            outline.joins.add(self._count)
            self._floor = outline.depth = outline.depth + size - outline.size
            outline.size = size

    def leave(self) -> None:
        """Is called once the operation has returned or raised."""

    def after(self, access: Access, result: Any, size: int) -> None:
        outline, written, used, depth = self.outline, self._written, self._used, self._floor
        for key in access.taken:
            depth = max(depth, (used if key in access.written else written).get(key, 0))
        depth += size - outline.size
        largest = 0
        for storage in access.made(result):
            written[storage._cdata] = used[storage._cdata] = depth
            self._made.append(span := span_of(storage))
            largest = max(largest, span[1] - span[0])
        outline.sizes.append(largest)
        for key in access.taken:
            used[key] = max(used.get(key, 0), depth)
        for key in access.written:
            written[key] = depth
        outline.size, outline.depth = size, max(outline.depth, depth)
        self._count += 1

    def join(self) -> None:
        """Has all later work follow all earlier work."""

    def finish(self, size: int, earlier: Iterable[Any]) -> None:
        """Two storages that share bytes would hide a conflict, so those allow no branches."""
        self.before(None, size)
        spans = sorted(span for span in map(span_of, earlier) if span[0] < span[1])
        shared = any(one[1] > other[0] for one, other in itertools.pairwise(spans))
        if shared or any(map(Spans(self._made).overlap, spans)):
            self.outline.depth = size
