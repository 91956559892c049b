"""What is known of each of PyTorch's operations, and of the tensors that it takes."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator
from typing import Any

from xpuruntime._frameworks.library import Span
from xpuruntime._frameworks.torch import torch

aten = torch.ops.aten
COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd

# These write running statistics, which their schemas do not say.
_QUIET_WRITERS = ("batch_norm", "instance_norm")
# The arguments that are written so.
_QUIETLY_WRITTEN = ("running_mean", "running_var", "noise", "reserve", "dropout_state")
_PRODUCTS = ("mm", "mv", "dot", "linear", "matmul", "einsum", "transformer", "multi_head", "rnn")


class Operation:
    def __init__(self, op: Any) -> None:
        name, tags, arguments = op.overloadpacket.__name__, op.tags, op._schema.arguments
        self.builtin = op.namespace == "aten"
        self.ignored = op.namespace in ("prim", "profiler")
        self.names = [argument.name for argument in arguments]
        self.targets = [a.name for a in arguments if a.alias_info and a.alias_info.is_write]
        self._maybe_targets = [*self.targets, *set(self.names).intersection(_QUIETLY_WRITTEN)]
        self.convolves = "conv" in name
        self.multiplies = any(each in name for each in _PRODUCTS)  # with cuBLAS
        self.declares_writes = self.builtin and not any(n in name for n in _QUIET_WRITERS)
        self.uses_only_shapes = self.builtin and (name.endswith("_like") or name.startswith("new_"))
        self.only_allocates = self.builtin and "empty" in name
        self.moves = self.builtin and name in ("resize_", "_cudnn_rnn_flatten_weight")
        self.copies = op in (aten.copy_.default, aten._to_copy.default)
        self.indexes = self.builtin and name in ("index", "index_put", "index_put_")
        self.reads_value = op is aten.is_nonzero.default or torch.Tag.data_dependent_output in tags
        self.may_draw = torch.Tag.nondeterministic_seeded in tags
        self.locks_dropout = name == "_cudnn_rnn"
        self.attends = "attention" in name
        self.transforms = self.builtin and ("fft" in name or "stft" in name)
        self.may_copy = op.is_view and op.has_kernel_for_dispatch_key(COMPOSITE)
        self.repeatable = self.declares_writes and not (
            self.targets or self.may_draw or self.only_allocates
        )

    def named(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        return dict(zip(self.names, args, strict=False)) | kwargs

    def written(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
        return tensors_in(map(self.named(args, kwargs).get, self.targets)) if self.targets else []

    def may_write(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
        names = self._maybe_targets
        return tensors_in(map(self.named(args, kwargs).get, names)) if names else []

    def draws(self, named: dict[str, Any]) -> bool:
        if self.locks_dropout:
            return False
        if self.attends:
            return self.may_draw and bool(named.get("dropout_p"))
        return self.may_draw and named.get("train", named.get("training")) is not False


facts_of = functools.cache(Operation)


def span_of(storage: Any) -> Span:
    start = storage.data_ptr()
    return start, start + storage.nbytes()


def tensors_in(values: Iterable[Any]) -> list[Any]:
    found = []
    for value in values:
        if isinstance(value, torch.Tensor):
            found.append(value)
        elif isinstance(value, (tuple, list)) and value and type(value[0]) is not int:
            found += tensors_in(value)
    return found


def storages_of(tensors: Iterable[Any]) -> Iterator[Any]:
    for tensor in tensors:
        if tensor.layout is torch.strided:
            yield tensor.untyped_storage()
        elif tensor.layout is torch.sparse_coo:
            yield from storages_of((tensor._indices(), tensor._values()))
        elif tensor.layout in (torch.sparse_csr, torch.sparse_bsr):
            yield from storages_of((tensor.crow_indices(), tensor.col_indices(), tensor.values()))
        elif tensor.layout in (torch.sparse_csc, torch.sparse_bsc):
            yield from storages_of((tensor.ccol_indices(), tensor.row_indices(), tensor.values()))
