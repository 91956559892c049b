"""The user's source lines, which the C module notes as numbers while races are checked."""

import contextlib
import os
import re
import sys
import warnings

from xpuruntime import _core

wanted = False

_HIDDEN_PATHS = (os.path.dirname(__file__) + os.sep, contextlib.__file__)


def want(checking: bool) -> None:
    """Says whether the race checker is on."""
    global wanted
    wanted = checking
    _core.note_sites(checking, _HIDDEN_PATHS)


def warn(message: str) -> None:
    """Gives a warning at the innermost line that is the user's."""
    frame, level = sys._getframe(), 1
    while frame.f_back is not None and frame.f_code.co_filename.startswith(_HIDDEN_PATHS):
        frame, level = frame.f_back, level + 1
    warnings.warn(spell_out(message), RuntimeWarning, stacklevel=level)


def spell_out(message: str) -> str:
    """Replaces the numbers that Go left in a message with files, lines and their text."""
    return re.sub("\0([0-9]+)\0", lambda match: _describe(int(match[1])), message)


def _describe(site: int) -> str:
    import linecache

    code, offset = _core.find_site(site)
    lines = (line for start, end, line in code.co_lines() if start <= offset < end and line)
    line = next(lines, code.co_firstlineno)
    place = f"{code.co_filename}:{line}, in {code.co_name}"
    source = linecache.getline(code.co_filename, line).strip()
    return f"{place}\n      {source}" if source else place
