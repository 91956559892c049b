"""Runs every snippet of the manual and the examples, and follows the manual's links."""

import importlib.util
import os
import re
import shutil
import subprocess

import pytest
from libraries import is_required
from support import ROOT, run_python

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(
    r"^(?:<!-- needs: (?P<needs>[^>]*) -->\n+)?```(?P<language>\w*)\n(?P<code>.*?)^```$",
    re.MULTILINE | re.DOTALL,
)
PROMISED_OUTPUT = re.compile(r"^\s*(?:print|fmt\.Println)\(.*\) +(?:#|//) (.*)$", re.MULTILINE)

# What an example is given, what it must print, and what it needs. Any other only has to succeed.
EXAMPLES = {
    "dask_pipeline": ("", "matches NumPy", "distributed"),
    "halo_exchange": ("--size 67 --steps 10", "matches NumPy", ""),
    "torch_inference": ("--layers 2", "every batch matches eager PyTorch", "torch"),
}
# Other test files run these.
WITH_OWN_TESTS = {
    "async_server",
    "finetune",
    "generate",
    "conjugate_gradient",
    "file_histogram",
    "profile_pipeline",
}


def blocks_of(page, language):
    return [b for b in BLOCK.finditer(page.read_text("utf-8")) if b["language"] == language]


def lacking(needs, device):
    """What is needed and absent. "gpu" is absent on the CPU device."""

    def present(need):
        if need == "gpu":
            return device.kind == "cuda"
        return is_required(need) or importlib.util.find_spec(need)

    return {need for need in (needs or "").split() if not present(need)}


def check_output(code, output):
    for promised in PROMISED_OUTPUT.findall(code):
        assert promised in output.splitlines()


@pytest.mark.xpu_allow_races
@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks_of(page, "python")], ids=lambda page: page.stem
)
def test_the_snippets_of_a_page(device, page, tmp_path):
    program, left_out = "", set()
    for block in blocks_of(page, "python"):
        if missing := lacking(block["needs"], device):
            left_out |= missing
            continue
        # Each line keeps its number, so a traceback points into the page.
        line = block.string.count("\n", 0, block.start("code"))
        program += "\n" * (line - program.count("\n")) + block["code"]
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    script = tmp_path / f"{page.name}.py"
    script.write_text(program, "utf-8")
    check_output(program, run_python(script, device=device, cwd=tmp_path).stdout)
    if left_out:
        pytest.skip(f"any other snippets ran, but some need {', '.join(sorted(left_out))}")


@pytest.mark.parametrize(
    "example",
    [path for path in sorted(ROOT.glob("examples/*.py")) if path.stem not in WITH_OWN_TESTS],
    ids=lambda path: path.stem,
)
def test_an_example(device, example, tmp_path):
    arguments, expected, needs = EXAMPLES.get(example.stem, ("", "", ""))
    if missing := lacking(needs, device):
        pytest.skip(f"it needs {', '.join(sorted(missing))}")
    assert expected in run_python(example, *arguments.split(), device=device, cwd=tmp_path).stdout


@pytest.mark.skipif(not shutil.which("go"), reason="Go is not installed")
def test_the_go_program_in_a_module_of_its_own(tmp_path):
    page, module = ROOT / "docs" / "go-api.md", tmp_path / "example"
    (program,), (commands,) = blocks_of(page, "go"), blocks_of(page, "sh")
    (tmp_path / "xpuruntime").symlink_to(ROOT)
    module.mkdir()
    (module / "main.go").write_text(program["code"])
    # With -trimpath, Go's cache serves a clone wherever it lies.
    flags = f"{os.environ.get('GOFLAGS', '')} -trimpath"
    env = os.environ | {"XPURUNTIME_DEVICE": "cpu", "GOFLAGS": flags}
    output = subprocess.check_output(["sh", "-ec", commands["code"]], cwd=module, env=env)
    check_output(program["code"], output.decode())


def prose_of(page):
    return BLOCK.sub("", page.read_text("utf-8"))


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)$", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose_of(page)):
        target = page.parent / path if path else page
        assert target.exists(), f"{page.name} links to {path}, which does not exist"
        assert not anchor or anchor in anchors_of(target), f"{target.name} has no #{anchor}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_no_snippet_escapes_the_runner(page):
    openings = re.findall(r"^\s*```py", page.read_text("utf-8"), re.MULTILINE | re.IGNORECASE)
    assert len(openings) == len(blocks_of(page, "python")), "start it with ```python, unindented"
