"""Why a call was not a replay, and where in the program."""

from __future__ import annotations

import functools
import os
import sysconfig
import traceback
import types
from collections.abc import Iterable
from typing import NamedTuple

from xpuruntime._state.trust import is_program

_OURS = os.path.dirname(os.path.dirname(__file__)) + os.sep


class Site(NamedTuple):
    path: str
    line: int


class Cause(NamedTuple):
    what: str
    remedy: str
    site: Site | None = None


@functools.cache
def is_runtime(path: str) -> bool:
    """Says whether a file is ours or Python's."""
    standard = path.startswith((sysconfig.get_path("stdlib"), "<frozen"))
    return path.startswith(_OURS) or (standard and "-packages" not in path)


def is_library(path: str) -> bool:
    return is_runtime(path) or f"-packages{os.sep}" in path


def _choose(lines: Iterable[tuple[types.FrameType, int]]) -> Site | None:
    """Takes the innermost line of the user's own, or else of any library."""
    sites = [Site(frame.f_code.co_filename, line) for frame, line in lines]
    sites = [site for site in sites if not is_runtime(site.path)]
    return min(sites, key=lambda site: is_library(site.path), default=None)


def site_of(frame: types.FrameType) -> Site | None:
    return _choose(traceback.walk_stack(frame))


def site_raising(error: BaseException) -> Site | None:
    """Passes over a framework's own machinery, which says nothing of the program."""
    lines = list(traceback.walk_tb(error.__traceback__))[::-1]
    if (site := _choose(lines)) is None or not is_library(site.path):
        return site
    sites = (Site(frame.f_code.co_filename, line) for frame, line in lines if is_program(frame))
    return next(sites, None)
