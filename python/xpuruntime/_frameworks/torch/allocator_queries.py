"""Our answers to what only PyTorch's Python code asks of its allocator.

These replace functions of `torch._C`, because the C++ results change their layout between releases.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from xpuruntime import _core, _go
from xpuruntime._frameworks.torch import check_version
from xpuruntime._frameworks.torch.allocator_classes import Classes

PoolID = tuple[int, int]

_NO_POOL = (0, 0)
_LARGEST_SMALL = 1 << 20
_SIZES = {"all": "All", "small_pool": "Small", "large_pool": "Large"}
_QUANTITIES = {
    "allocation": "Count",
    "active": "Count",
    "segment": "Count",
    "allocated_bytes": "Bytes",
    "active_bytes": "Bytes",
    "requested_bytes": "Requested",
}


class _Checkpoint(NamedTuple):
    pool: PoolID
    live: list[int]


def _tally(figures: _go.Tally) -> dict[str, object]:
    return {name.lower(): value for name, value in figures.items()}


def _blocks(index: int) -> list[_go.LoanInfo]:
    return _go.torch_blocks(index) or []


def _live_in(index: int, pool: PoolID) -> list[int]:
    return [
        block["Address"]
        for block in _blocks(index)
        if block["Lent"] and list(pool) in (block["Pools"] or ())
    ]


def _segment(index: int, block: _go.LoanInfo) -> dict[str, Any]:
    """Describes a block as a segment of its own."""
    size, in_use = block["Size"], block["Lent"]
    shared = {
        "address": block["Address"],
        "requested_size": in_use * block["Requested"],
        "frames": [],
    }
    return shared | {
        "device": index,
        "total_size": size,
        "allocated_size": in_use * size,
        "active_size": in_use * size,
        "stream": block["Stream"],
        "segment_type": "small" if size <= _LARGEST_SMALL else "large",
        "segment_pool_id": tuple((block["Pools"] or [_NO_POOL])[0]),
        "is_expandable": False,
        "blocks": [shared | {"size": size, "state": "active_allocated" if in_use else "inactive"}],
    }


class Queries:
    """Make it while PyTorch's own allocator is current and empty: its answers show their form."""

    def __init__(self, torch: Any, classes: Classes) -> None:
        self._cuda, self._bindings, self._classes = torch.cuda, torch._C, classes
        self._devices = range(torch.cuda.device_count())
        torch.cuda.reset_peak_memory_stats(0)
        torch.cuda.reset_accumulated_memory_stats(0)
        self._no_stats: dict[str, Any] = torch.cuda.memory_stats_as_nested_dict(0)
        self._no_snapshot: dict[str, Any] = torch.cuda.memory._snapshot()
        self._fractions = [torch.cuda.get_per_process_memory_fraction(i) for i in self._devices]
        self._restore = torch._C._cuda_setCheckpointPoolState

    def install(self) -> None:
        answers: dict[str, Callable[..., object]] = {
            "_cuda_memoryStats": self._stats,
            "_accelerator_getDeviceStats": self._stats,
            "_cuda_resetPeakMemoryStats": self._reset_peak,
            "_accelerator_resetPeakStats": self._reset_peak,
            "_cuda_resetAccumulatedMemoryStats": self._reset_totals,
            "_accelerator_resetAccumulatedStats": self._reset_totals,
            "_cuda_memorySnapshot": self._snapshot,
            "_cuda_isHistoryEnabled": lambda: False,
            "_cuda_getMemoryFraction": lambda index: self._fractions[self._checked(index)],
            "_cuda_setMemoryFraction": self._set_fraction,
            # torch.compile's CUDA graphs use the rest.
            "_cuda_beginAllocateCurrentThreadToPool": self._begin_scope,
            "_cuda_checkPoolLiveAllocations": lambda i, pool, live: {*_live_in(i, pool)} == {*live},
            "_cuda_getCheckpointState": lambda i, pool: _Checkpoint(pool, _live_in(i, pool)),
            "_cuda_setCheckpointPoolState": self._set_checkpoint,
        }
        for name, answer in answers.items():
            setattr(self._bindings, name, answer)
        for index, fraction in enumerate(self._fractions):
            if fraction < 1:
                self._set_fraction(fraction, index)

    def _checked(self, index: int) -> int:
        if index not in self._devices:
            raise RuntimeError(f"Invalid device argument {index}: there are {len(self._devices)}")
        return index

    def _stats(self, index: int) -> dict[str, Any]:
        ours: Any = _go.torch_stats(self._checked(index))
        stats = self._no_stats | {"num_ooms": ours["Refusals"]}
        for name, quantity in _QUANTITIES.items():
            stats[name] = {pool: _tally(ours[size][quantity]) for pool, size in _SIZES.items()}
        reserved = {pool: _tally(ours["Reserved"]) for pool in ("all", "large_pool")}
        stats["reserved_bytes"] = stats["reserved_bytes"] | reserved
        return stats

    def _reset_peak(self, index: int) -> None:
        _go.reset_torch_peak(self._checked(index))

    def _reset_totals(self, index: int) -> None:
        _go.reset_torch_totals(self._checked(index))

    def _snapshot(self, request: tuple[int, ...] | None = None) -> dict[str, Any]:
        pool = tuple(request[:2]) if request else _NO_POOL
        segments = [_segment(index, block) for index in self._devices for block in _blocks(index)]
        wanted = (each for each in segments if pool in (_NO_POOL, each["segment_pool_id"]))
        return self._no_snapshot | {"segments": sorted(wanted, key=lambda each: each["address"])}

    def _set_fraction(self, fraction: float, index: int) -> None:
        total = self._cuda.get_device_properties(self._checked(index)).total_memory
        _go.set_torch_cap(index, int(fraction * total))
        self._fractions[index] = fraction

    def _begin_scope(self, index: int, pool: PoolID) -> None:
        _go.begin_foreign_scope(index, *pool, _core.thread_number())

    def _set_checkpoint(self, index: int, checkpoint: _Checkpoint, *storages: list[int]) -> None:
        # Earlier releases free a block through a context object, which the hook does not make.
        check_version("torch.compile's CUDA graphs after use_allocator", "2.9")
        _go.reallocate_for_torch(index, *checkpoint.pool, checkpoint.live)
        with self._classes.offering(checkpoint.live):
            self._restore(index, None, *storages)
