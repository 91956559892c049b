"""The user's source lines, which the C module notes as numbers while races are checked."""

import contextlib
import os
import re
import sys
import warnings
from types import CodeType

from xpuruntime import _core

wanted = False

# The C module fills these: each site's code and offset, from number 1, and each number by the
# address of that code and the offset. The list keeps the addresses unique.
sites: list[tuple[CodeType, int]] = []
site_numbers: dict[tuple[int, int], int] = {}

HIDDEN_PATHS = (os.path.dirname(__file__) + os.sep, contextlib.__file__)


def want(checking: bool) -> None:
    """Says whether the race checker is on."""
    global wanted
    wanted = checking
    _core.note_sites(checking)


def warn(message: str, category: type[Warning] = RuntimeWarning) -> None:
    """Gives a warning at the innermost line that is the user's."""
    frame, level = sys._getframe(), 1
    while frame.f_back is not None and frame.f_code.co_filename.startswith(HIDDEN_PATHS):
        frame, level = frame.f_back, level + 1
    warnings.warn(spell_out(message), category, stacklevel=level)


def spell_out(message: str) -> str:
    """Replaces the numbers that Go left in a message with files, lines and their text."""
    return re.sub("\0([0-9]+)\0", lambda match: _describe(int(match[1])), message)


def _describe(site: int) -> str:
    import linecache

    code, offset = sites[site - 1]
    lines = (line for start, end, line in code.co_lines() if start <= offset < end and line)
    line = next(lines, code.co_firstlineno)
    place = f"{code.co_filename}:{line}, in {code.co_name}"
    source = linecache.getline(code.co_filename, line).strip()
    return f"{place}\n      {source}" if source else place
