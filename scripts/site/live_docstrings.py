"""A Griffe extension that gives the reference the docstrings which only the built package has.

Griffe reads signatures from the source and from _core.pyi. The docstrings of the C module, and of
properties that a function makes, are in neither.
"""

import inspect

import griffe

import xpuruntime as xr


def fill(described, live):
    has_own_text = inspect.isroutine(live) or inspect.isdatadescriptor(live)
    text = live.__doc__ if has_own_text else None
    is_filler = text and text.startswith("Alias for field")  # of a NamedTuple
    if text and not is_filler and not described.docstring:
        described.docstring = griffe.Docstring(text, parent=described, parser="google")


class LiveDocstrings(griffe.Extension):
    def on_package(self, *, pkg, **_):
        for name in xr.__all__:
            described, live = pkg[name], getattr(xr, name)
            fill(described, live)
            if not described.is_class:
                continue
            members = described.all_members
            for member in members.keys() - {"__init__", "__new__"}:
                fill(members[member], getattr(live, member, None))
            if "__new__" in members and "__init__" not in members:  # which gives the signature
                described.final_target.set_member("__init__", members["__new__"].final_target)
