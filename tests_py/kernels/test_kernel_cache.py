"""The kernel cache in hard places. Damaged entries and eviction are tested with its Go code."""

import concurrent.futures
import stat

import pytest
from marks import cpu_only

USE = """
def use(value):
    kernel = xr.Kernel("__global__ void put(int* x) { *x = N; }", "put", options=[f"-DN={value}"])
    number = xr.zeros(1, "int32")
    xr.current_stream().launch(kernel, 1, 1, number)
    assert number.item() == value
"""


@pytest.fixture
def run_with_cache(run_script):
    def run(folder, code, **options):
        env = {"XPURUNTIME_CACHE_DIR": folder, **options.pop("env", {})}
        assert run_script(USE + code, env=env, **options).stderr == ""

    return run


def test_it_is_private_and_its_path_is_only_a_path(run_with_cache, tmp_path):
    folder, scratch = tmp_path / "my cache; $(touch a) 'é'", tmp_path / "my temp `touch b`"
    scratch.mkdir()
    code = "import os; os.umask(0); use(1)"
    run_with_cache(folder, code, env={"TMPDIR": scratch}, cwd=tmp_path)
    (entry,) = (folder / "kernels").iterdir()
    assert [stat.S_IMODE(path.stat().st_mode) for path in (entry, entry.parent)] == [0o600, 0o700]
    assert sorted(tmp_path.iterdir()) == [folder, scratch]


@cpu_only
def test_many_processes_fill_it_at_once(run_with_cache, tmp_path):
    with concurrent.futures.ThreadPoolExecutor(4) as threads:
        list(threads.map(run_with_cache, [tmp_path] * 4, ["use(1)"] * 4))
    (entry,) = (tmp_path / "kernels").iterdir()
    written = entry.stat().st_ino
    run_with_cache(tmp_path, "use(1)")
    assert entry.stat().st_ino == written, "the entry was built again"


@cpu_only
def test_a_read_only_cache_is_read_and_otherwise_done_without(run_with_cache, tmp_path):
    run_with_cache(tmp_path, "use(1)")
    (entry,) = (tmp_path / "kernels").iterdir()
    written = entry.stat().st_ino
    entry.parent.chmod(0o500)
    try:
        run_with_cache(tmp_path, "use(1), use(2)")
    finally:
        entry.parent.chmod(0o700)
    assert entry.stat().st_ino == written


@cpu_only
def test_a_user_with_no_home_has_no_cache(run_with_cache, tmp_path):
    run_with_cache(None, "use(1)", env={"HOME": None, "XDG_CACHE_HOME": None}, cwd=tmp_path)
    assert not list(tmp_path.iterdir())


@cpu_only
def test_names_and_options_reach_no_shell(run_script, tmp_path):
    run_script(
        """
        import contextlib
        source = "__global__ void k() {}"
        for name, option in [
            ("k; touch a", "-DN=1"), ("k<$(touch a)>", "-DN=1"), ("k", "-I$(touch a)"),
            ("k", "; touch a"), ("k", "-DN=1 && touch a"), ("k", "-o a"), ("k", "@a"),
        ]:
            with contextlib.suppress(xr.CompileError, ValueError):
                xr.Kernel(source, name, options=[option])
        """,
        cwd=tmp_path,
    )
    assert not list(tmp_path.iterdir())
