"""Why calls were not replays: the warning, and the text of `explain()`."""

from __future__ import annotations

import linecache
import os
import re
import sys
import traceback
import warnings
from collections.abc import Collection, Iterable

from xpuruntime._frameworks.registry import loaded
from xpuruntime._state.causes import Cause, is_library, site_of, site_raising

_MOST_CAUSES = 32
_OPERATION = re.compile(r"^(graphed call|(end )?capture|replay): ")


def cause_of(error: BaseException) -> Cause:
    """Our errors read "operation: cause; remedy"."""
    what, _, remedy = str(error).partition("\n")[0].partition("; ")
    if not remedy:
        what, remedy = (
            f"its capture raised {type(error).__name__}: {what:.200}",
            "keep that line out of the function",
        )
    site = site_raising(error.__cause__ or error) or site_raising(error)
    frames = (frame for frame, _ in traceback.walk_tb((error.__cause__ or error).__traceback__))
    modules = {str(frame.f_globals.get("__name__")) for frame in frames}
    return Cause(_OPERATION.sub("", what), remedy_for(modules, remedy), site)


def remedy_for(names: Collection[str], usual: str) -> str:
    """Takes the names on the way to some state, or those of the modules that raised an error."""
    return next(filter(None, (each.remedy(names) for each in loaded())), usual)


def describe(cause: Cause, indent: str = "") -> str:
    lines = [cause.what]
    if cause.site is not None:
        text = linecache.getline(*cause.site).strip()
        lines.append(f"  at {cause.site.path}:{cause.site.line}" + (f": {text}" if text else ""))
    return f"\n{indent}".join([*lines, f"  Remedy: {cause.remedy}"])


def located(cause: Cause) -> Cause:
    """Falls back on the line of the call, if the cause has none of the user's own."""
    if cause.site is not None and not is_library(cause.site.path):
        return cause
    caller = site_of(sys._getframe())
    if cause.site is None:
        return cause._replace(site=caller)
    if caller is None or is_library(caller.path):
        return cause
    inside = cause.site.path.rpartition(f"-packages{os.sep}")[2]
    return Cause(f"{cause.what} (in {inside}:{cause.site.line})", cause.remedy, caller)


class Journal:
    def __init__(self, name: str) -> None:
        self._name = name
        self._counts: dict[tuple[str, Cause], int] = {}
        self._omitted = 0
        self._warned = False

    def note(self, outcome: str, cause: Cause) -> None:
        key = outcome, cause
        if key in self._counts or len(self._counts) < _MOST_CAUSES:
            self._counts[key] = self._counts.get(key, 0) + 1
        else:
            self._omitted += 1

    def warn(self, cause: Cause) -> None:
        """Warns the first time."""
        if self._warned:
            return
        self._warned, level, frame = True, 1, sys._getframe()
        while frame.f_back is not None and is_library(frame.f_code.co_filename):
            level, frame = level + 1, frame.f_back
        text = f"{self._name} runs directly, with no graph, because {describe(cause)}"
        warnings.warn(f"graphed call: {text}", RuntimeWarning, stacklevel=level)

    def explain(self, counts: str, graphs: Iterable[str], notes: Iterable[Cause]) -> str:
        lines = [f"{self._name}: {counts}"]
        lines += [f"Graph {number}: {text}" for number, text in enumerate(graphs, 1)]
        lines += [f"Keyed on exact shapes, because {describe(cause)}" for cause in notes]
        for (outcome, cause), count in list(self._counts.items()):
            calls = "1 call" if count == 1 else f"{count} calls"
            lines.append(f"{calls} {outcome}, because {describe(cause)}")
        if self._omitted:
            lines.append(f"{self._omitted} more calls had other causes")
        return "\n".join(lines)
