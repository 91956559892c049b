"""Everything public has a docstring, and a place in the reference that is generated from those."""

import importlib
import inspect
import re

import pytest
from libraries import require
from support import ROOT

import xpuruntime as xr

PAGE = (ROOT / "docs" / "python-api.md").read_text("utf-8")
LISTED = re.findall(r"^::: (xpuruntime\.\S+)$", PAGE, re.MULTILINE)


def imported(module):
    if module == "xpuruntime.dask":
        require("distributed")
    return importlib.import_module(module)


def members_of(value):
    """The public attributes of a class, less those of other packages' bases."""
    ours = [c for c in getattr(value, "__mro__", ()) if c.__module__.startswith("xpuruntime")]
    names = {name for c in ours for name in (*vars(c), *inspect.get_annotations(c))}
    return {name for name in names if not name.startswith("_")}


def is_documented(owner, name):
    """Whether a member has a docstring, or its class's docstring describes it."""
    member = getattr(owner, name, None)
    if inspect.isroutine(member):
        return bool(member.__doc__)
    text = member.__doc__ if inspect.isdatadescriptor(member) else None
    has_own = text and not text.startswith("Alias for field")  # a NamedTuple's filler
    is_inherited = any(hasattr(base, name) for base in owner.__bases__ if is_foreign(base))
    return has_own or is_inherited or re.search(rf"(?m)^ +{name}: |`{name}`", owner.__doc__)


def is_foreign(base):
    return base.__module__.partition(".")[0] not in ("xpuruntime", "builtins")


@pytest.mark.parametrize("module", ["xpuruntime", "xpuruntime.interop", "xpuruntime.dask"])
def test_every_public_name_is_in_the_reference(module):
    names = imported(module).__all__
    wanted = {f"{module}.{name}" for name in names if not inspect.ismodule(vars(xr).get(name))}
    assert not wanted - set(LISTED), "add a line `::: NAME` to docs/python-api.md"


@pytest.mark.parametrize("path", LISTED)
def test_a_name_and_its_members_have_docstrings(path):
    module, _, name = path.rpartition(".")
    value = getattr(imported(module), name)
    assert value.__doc__
    assert not value.__doc__.startswith(f"{name}("), "that is the filler of a record"
    assert not {member for member in members_of(value) if not is_documented(value, member)}


def test_the_environment_variables_listed_are_those_read():
    sources = [*ROOT.glob("xpuruntime/**/*.go"), *ROOT.glob("python/**/*.py")]
    texts = [path.read_text("utf-8") for path in sources if not path.stem.endswith("_test")]
    read = set(re.findall(r'"(XPURUNTIME_\w+)"', "".join(texts)))
    assert "XPURUNTIME_DEVICE" in read
    assert sorted(re.findall(r"^\| `(XPURUNTIME_\w+)`", PAGE, re.MULTILINE)) == sorted(read)
