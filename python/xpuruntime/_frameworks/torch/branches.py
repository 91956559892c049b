"""Spreads a capture's operations over streams, so that each waits only for those it conflicts with.

It takes streams, and not just edges, because PyTorch's allocator and cuBLAS keep apart by stream
what an operation takes for itself, which no schema shows.

There are up to 12, which are joined before any work that PyTorch does not tell of. A tensor that
another stream uses is held until its own stream follows that use anyway, so reuse adds no edge.
Streams are added until they take half as much memory as the graph and the function's arrays, or an
eighth in training, but at least 24 MiB.
"""

from __future__ import annotations

import contextlib
import dataclasses
import operator
from collections.abc import Callable, Container, Iterable, MutableMapping
from typing import Any, NamedTuple

from xpuruntime._frameworks.outline import Outline
from xpuruntime._frameworks.torch import torch
from xpuruntime._frameworks.torch.operations import Operation
from xpuruntime._frameworks.torch.outliner import Access, Outliner
from xpuruntime._frameworks.torch.side_stream import LARGE, SideStream
from xpuruntime.errors import CaptureError

_MOST_STREAMS = 12
_START = (0,) * _MOST_STREAMS


class _Step(NamedTuple):
    """An operation. `clock` counts, for each branch, the operations there that it follows or is."""

    branch: int
    clock: tuple[int, ...]
    depth: int
    event: Any

    def precedes(self, clock: tuple[int, ...]) -> bool:
        return self.clock[self.branch] <= clock[self.branch]


@dataclasses.dataclass
class _Uses:
    """A storage's last write, and each branch's last read since."""

    writer: _Step | None = None
    readers: dict[int, _Step] = dataclasses.field(default_factory=dict)

    def all(self) -> list[_Step]:
        return [*self.readers.values(), *([] if self.writer is None else [self.writer])]


@dataclasses.dataclass
class _Branch:
    side: SideStream
    forked: bool = False
    last: _Step | None = None
    # Its allocations that other branches use. They are held until it follows those uses anyway, so
    # that it takes no edge to have their memory again.
    held: dict[int, Any] = dataclasses.field(default_factory=dict)


class Branches(Outliner):
    """`plan` is the outline of the same work. `inside` has the capture's own storages, and `homes`
    the branch that allocated each, if that is not the first."""

    def __init__(
        self,
        plan: Outline,
        side_stream: Callable[[int], SideStream],
        inside: Container[int],
        homes: MutableMapping[Any, int],
    ) -> None:
        super().__init__(Outline())
        self._plan, self._side_stream, self._inside, self._homes = plan, side_stream, inside, homes
        self._branches: list[_Branch] = []
        self._uses: dict[int, _Uses] = {}
        self._fork: Any = None  # an event, unless all work is joined
        self._held_bytes = 0
        self._hungry: set[Operation] = set()

    def before(self, access: Access | None, size: int) -> None:
        if size > self.outline.size and self._fork is not None:
            raise CaptureError("capture: two captures of it differ; pass parallel=False")
        super().before(access, size)
        if access is None:
            self.join()
            return
        if self._fork is None:
            main = SideStream(torch.cuda.current_stream(), None)
            self._branches, self._fork = [_Branch(main, forked=True)], _recorded(main.stream)
        if torch._C._cuda_getCurrentRawStream(self._main.device_index) != self._main.cuda_stream:
            raise CaptureError("capture: it uses streams of its own; pass parallel=False")
        self._placed = self._place(access)
        self._addresses = [each.data_ptr() for each in access.written.values()]
        torch.cuda.set_stream(self._branches[self._placed.branch].side.stream)

    @property
    def _main(self) -> Any:
        return self._branches[0].side.stream

    def leave(self) -> None:
        if self._fork is not None:
            torch.cuda.set_stream(self._main)

    def after(self, access: Access, result: Any, size: int) -> None:
        index, clock, depth, _ = self._placed
        branch = self._branches[index]
        clock = (*clock[:index], clock[index] + 1, *clock[index + 1 :])
        depth += size - self.outline.size
        branch.last = step = _Step(index, clock, depth, _recorded(branch.side.stream))
        super().after(access, result, size)
        for key, storage in access.taken.items():
            if key in access.written:
                self._uses[key] = _Uses(step)
            else:
                self._uses.setdefault(key, _Uses()).readers[index] = step
            if key in self._inside and (home := self._homes.get(storage, 0)) != index:
                self._hold(key, storage, home)
        for storage in access.made(result):
            self._uses[storage._cdata], self._homes[storage] = _Uses(step), index
            branch.side.count(storage)
        if index:
            self._note_growth(access, branch.side)
        # A tensor that was resized has new memory from this branch, and its old is free at once.
        pairs = zip(access.written.values(), self._addresses, strict=True)
        moved = [storage for storage, address in pairs if storage.data_ptr() != address]
        self._homes.update(dict.fromkeys(moved, index))
        if moved or self._count in self._plan.joins:
            self.join()

    def _hold(self, key: int, storage: Any, home: int) -> None:
        while len(self._branches) <= home:
            self._add_branch()
        if key not in (held := self._branches[home].held):
            held[key] = storage
            self._held_bytes += storage.nbytes()

    def _add_branch(self) -> None:
        self._branches.append(_Branch(self._side_stream(len(self._branches) - 1)))

    def _place(self, access: Access) -> _Step:
        """Picks a branch, and has it wait. The step has what the operation follows."""
        found = [(key, uses) for key in access.taken if (uses := self._uses.get(key)) is not None]
        after = [uses.writer for _, uses in found if uses.writer is not None]
        after += (s for key, uses in found if key in access.written for s in uses.readers.values())
        index = self._choose(after, access)
        branch = self._branches[index]
        if not branch.forked:
            branch.forked = True
            self._fork.wait(branch.side.stream)
        if branch.held and self._held_bytes > self._plan.allowance // 4:
            after += self._uses[next(iter(branch.held))].all()  # the oldest, and so likely done
        clock, depth = (_START, 0) if branch.last is None else branch.last[1:3]
        for step in sorted(after, key=operator.attrgetter("depth"), reverse=True):
            if not step.precedes(clock):
                step.event.wait(branch.side.stream)
                clock, depth = tuple(map(max, clock, step.clock)), max(depth, step.depth)
        for key in list(branch.held):
            if all(step.precedes(clock) for step in self._uses[key].all()):
                self._held_bytes -= branch.held.pop(key).nbytes()
        return _Step(index, clock, depth, None)

    def _choose(self, after: list[_Step], access: Access) -> int:
        """Takes the branch on which it can start first, and of those the one that costs least."""
        ready = max((step.depth for step in after), default=0)
        clock = tuple(map(max, _START, _START, *(step.clock for step in after)))
        if len(self._branches) < _MOST_STREAMS and self._branches[-1].forked:
            self._add_branch()
        need = self._guess_size(access), access.facts.multiplies
        left = self._plan.allowance - sum(branch.side.spent for branch in self._branches[1:])
        ranks = []
        for index, branch in enumerate(self._branches):
            # The first has the memory of the capture that had no branches.
            cost, last = branch.side.cost(*need) if index else 0, branch.last
            if cost <= max(left, 0):
                start = ready if last is None else max(ready, last.depth)
                may_delay = last is not None and not last.precedes(clock)
                continued = max((step.depth + 1 for step in after if step is last), default=0)
                ranks.append((start, cost, may_delay, -continued, index))
        side = self._branches[index := min(ranks)[-1]].side
        if index:
            self._spent, self._reserved = side.spent, side.reserved()
        side.provide(*need)
        return index

    def _guess_size(self, access: Access) -> int:
        """Guesses the largest allocation that an operation will make."""
        result = sum(self._plan.sizes[self._count : self._count + 1])
        if access.facts.convolves:  # cuDNN may copy the operands into another layout
            return result + sum(int(each.nbytes()) for each in access.taken.values())
        return max(result, LARGE * (access.facts in self._hungry))

    def _note_growth(self, access: Access, side: SideStream) -> None:
        """Learns which operations allocate much for themselves."""
        if side.reserved() - self._reserved > side.spent - self._spent + 4 * LARGE:
            self._hungry.add(access.facts)
            side.provide(LARGE, False)

    def join(self) -> None:
        for branch in self._branches[1:]:
            if branch.forked:
                with contextlib.suppress(RuntimeError):  # a spoiled capture says so itself
                    _recorded(branch.side.stream).wait(self._main)
        self._branches, self._uses, self._fork, self._held_bytes = [], {}, None, 0

    def finish(self, size: int, earlier: Iterable[Any]) -> None:
        super().finish(size, earlier)
        if self.outline.depth == size > self._plan.depth:
            raise CaptureError("capture: two captures of it differ; pass parallel=False")


def _recorded(stream: Any) -> Any:
    (event := torch.cuda.Event()).record(stream)
    return event
