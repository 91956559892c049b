"""Draws a graph as SVG, with Graphviz."""

from __future__ import annotations

import subprocess
import sys
import warnings

_SECONDS = 10

# PyGraphviz carries a Graphviz of its own. It runs in a child, because a layout holds the GIL and
# cannot be interrupted.
_PYGRAPHVIZ = """
import sys, pygraphviz
graph = pygraphviz.AGraph(string=sys.stdin.buffer.read().decode())
sys.stdout.buffer.write(graph.draw(format="svg", prog="dot"))
"""


def svg(dot: str) -> str | None:
    """Returns the picture of DOT text, or else warns why there is none."""
    problem = 'it needs Graphviz; pip install "xpuruntime[plot]", or put dot on the PATH'
    for command in (["dot", "-Tsvg"], [sys.executable, "-c", _PYGRAPHVIZ]):
        try:
            drawn = subprocess.run(
                command, input=dot.encode(), capture_output=True, timeout=_SECONDS, check=True
            ).stdout.decode()
            return drawn[drawn.index("<svg") :]
        except subprocess.TimeoutExpired:
            problem = f"its layout takes over {_SECONDS} s; give the text of to_dot() to Graphviz"
            break
        except (OSError, ValueError, subprocess.CalledProcessError):
            continue
    warnings.warn(f"the graph has no picture: {problem}", RuntimeWarning, stacklevel=3)
    return None
