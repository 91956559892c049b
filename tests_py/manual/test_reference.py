"""docs/python-api.md names all that is public, and the signatures that it shows are real."""

import ast
import inspect
import re

import pytest
from support import ROOT

import xpuruntime as xr

PAGE = re.sub(r"(?ms)^```.*?^```$", "", (ROOT / "docs" / "python-api.md").read_text("utf-8"))
SECTIONS = [re.findall(r"`([^`]+)`", section) for section in PAGE.split("\n## ")]
PUBLIC = {name: getattr(module, name) for module in (xr, xr.interop) for name in module.__all__}


def words_in(spans):
    return set(re.findall(r"\w+", " ".join(spans)))


def members_of(value):
    """The public attributes of a class, less those of its bases in the standard library."""
    ours = [c for c in getattr(value, "__mro__", ()) if c.__module__.startswith("xpuruntime")]
    names = {name for c in ours for name in (*vars(c), *inspect.get_annotations(c))}
    return {name for name in names if not name.startswith("_")}


@pytest.mark.parametrize("name", PUBLIC)
def test_a_name_and_its_members_share_a_section(name):
    wanted = {name} | members_of(PUBLIC[name])
    sections = [words for words in map(words_in, SECTIONS) if name in words]
    assert not min((wanted - words for words in sections), key=len, default=wanted)


def test_every_environment_variable_is_listed():
    sources = [*ROOT.glob("xpuruntime/**/*.go"), *ROOT.glob("python/**/*.py")]
    texts = [path.read_text("utf-8") for path in sources if not path.stem.endswith("_test")]
    used = set(re.findall(r'"(XPURUNTIME_\w+)"', "".join(texts)))
    assert "XPURUNTIME_DEVICE" in used
    assert not used - set(re.findall(r"\w+", PAGE))


def agrees(shown, function):
    """Whether each parameter shown is the function's, with the same default."""
    real = inspect.signature(function).parameters
    names = [argument.arg for argument in (*shown.args, *shown.kwonlyargs)]
    defaults = [None] * (len(shown.args) - len(shown.defaults)) + shown.defaults + shown.kw_defaults
    return all(
        name in real
        and real[name].default == (ast.literal_eval(default) if default else real[name].empty)
        for name, default in zip(names, defaults, strict=True)
    )


def test_the_signatures_are_real():
    checked = 0
    for spans in SECTIONS:
        named = {name: PUBLIC[name] for name in words_in(spans) & PUBLIC.keys()}
        for call in filter(None, (re.fullmatch(r"(\w*\.)?(\w+)\((.+)\)", s) for s in spans)):
            owner, name, parameters = call.groups()
            owners = [value for value in named.values() if name in members_of(value)]
            functions = [getattr(each, name) for each in owners] if owner else [named.get(name)]
            if owner == "." or any(functions):
                shown = ast.parse(f"def f({parameters.replace('...', '')}): pass").body[0].args
                assert any(agrees(shown, function) for function in functions), call[0]
                checked += 1
    assert checked > 40
