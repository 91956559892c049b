"""Wraps the few of PyTorch's functions that must know of a capture, and that offer no hook.

Each wrapper goes in when it is first needed, and otherwise only passes the call on.

CUDA fails a wait for the whole device during any thread's capture, and the capture too, so those
take turns. The generator's state, in a capture, is the graph's own count of draws. Nobody but
PyTorch can hold one of its FFT plans or cuBLAS workspaces, so a graph must learn when its own may
be gone.
"""

from __future__ import annotations

import functools
import sys
import threading
from collections.abc import Callable, Generator
from typing import Any

from xpuruntime import _interrupts
from xpuruntime._frameworks import waits
from xpuruntime._frameworks.torch import seeds, torch
from xpuruntime.errors import CaptureError

_on_question: dict[int, Callable[[], None]] = {}  # by thread


def _wrap(owner: object, name: str, wrapper: Callable[..., Any]) -> None:
    if (original := getattr(owner, name, None)) is not None:
        wraps = functools.wraps(original)
        setattr(owner, name, wraps(lambda *args, **kwargs: wrapper(original, *args, **kwargs)))


def _is_capturing(original: Callable[[], bool]) -> bool:
    """Code that asks would take another path than in a plain call, to other kernels and bits."""
    if (tell := _on_question.get(threading.get_ident())) is not None:
        asker = str(sys._getframe(3).f_globals.get("__name__"))
        if asker.partition(".")[0] not in ("torch", "triton"):
            tell()
            return False
    return original()


@functools.cache
def prepare_for_graphed_calls() -> None:
    for name in ("_cuda_synchronize", "_accelerator_synchronizeDevice"):
        if (wait := getattr(torch._C, name, None)) is not None:
            setattr(torch._C, name, waits.in_turn(wait, "torch.cuda.synchronize()"))
    _wrap(torch.cuda.graphs, "_cuda_isCurrentStreamCapturing", _is_capturing)
    watch_seeds()


@functools.cache
def watch_seeds() -> None:
    _wrap(torch.cuda, "get_rng_state", functools.partial(seeds.pass_on, seeds.Seeds.save))
    for name in ("set_rng_state", "set_rng_state_all", "manual_seed", "manual_seed_all"):
        _wrap(torch.cuda, name, functools.partial(seeds.pass_on, seeds.Seeds.set))


@_interrupts.contextmanager
def denying_capture(asked: Callable[[], None]) -> Generator[None]:
    """Tells the program on this thread that it is not being captured, and `asked` that it asked."""
    prepare_for_graphed_calls()
    me = threading.get_ident()
    try:
        _on_question[me] = asked
        yield
    finally:
        _on_question.pop(me, None)


@functools.cache
def _calls_of(owner: object, *names: str) -> list[int]:
    """Returns a list of one item, which counts the calls of some functions from now on."""
    calls = [0]

    def count(original: Callable[..., None], *args: object) -> None:
        calls[0] += 1
        original(*args)

    for name in names:
        _wrap(owner, name, count)
    return calls


def workspaces_check() -> Callable[[], None]:
    """Returns a test that cuBLAS's workspaces still exist. A stream that serves again has its own
    in the pool of an earlier graph, which nothing else keeps."""
    calls = _calls_of(torch._C, "_cuda_clearCublasWorkspaces")
    before = calls[0]

    def check() -> None:
        if calls[0] != before:
            raise CaptureError(
                "replay: cuBLAS's workspaces were cleared, as torch.compile's own graphs do, so "
                "the graph's may be gone; capture again"
            )

    return check


def fft_plans_check(index: int) -> Callable[[], None]:
    """Returns a test that the FFT plans in use now still exist. Nobody else can hold one."""
    calls = _calls_of(torch, "_cufft_clear_plan_cache", "_cufft_set_plan_cache_max_size")
    cache, before = torch.backends.cuda.cufft_plan_cache[index], calls[0]

    def check() -> None:
        if calls[0] != before or cache.size >= cache.max_size:
            raise CaptureError(
                "replay: PyTorch's cache of FFT plans is full or was cleared, so the graph's plan "
                "may be gone; raise torch.backends.cuda.cufft_plan_cache.max_size, and recapture"
            )

    return check
