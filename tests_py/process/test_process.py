"""Import and exit."""

import pathlib
import textwrap

import exit_cases
import pytest
import support
from exit_cases import with_live_objects

import xpuruntime as xr


def test_the_documented_import_paths():
    from xpuruntime.runtime import memory, stream

    for name in ("Stream", "Event", "GraphCapture", "StreamConfig", "StreamManager"):
        assert getattr(stream, name) is getattr(xr, name)
    for name in ("MemoryManager", "Buffer"):
        assert getattr(memory, name) is getattr(xr, name)
    assert all(hasattr(xr, name) for name in xr.__all__)


def test_the_package_is_typed():
    assert (pathlib.Path(xr.__file__).parent / "py.typed").exists()


def test_use_leaves_the_interpreter_as_it_was(run_script):
    run_script(
        with_live_objects(
            """
            assert number.item() == 1
            assert float("1e-310") * 1.0 > 0, "subnormal numbers are flushed to zero"
            assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
            assert not {"torch", "cupy", "jax", "numba", "matplotlib"} & set(sys.modules)
            """
        )
    )


@pytest.mark.parametrize("used_first", [False, True])
def test_a_subinterpreter_is_refused_and_harms_nothing(device, used_first):
    pytest.importorskip("_testcapi", reason="only CPython's test module makes one in every version")
    attempt = "try: import xpuruntime\nexcept ImportError as error: print(error, flush=True)"
    use = "import xpuruntime as xr; assert xr.to_device([3]).item() == 3; xr.Stream().query()"
    steps = ["import _testcapi", use * used_first, f"_testcapi.run_in_subinterp({attempt!r})", use]
    result = support.run_python("-c", "\n".join(steps), device=device)
    assert "subinterpreter" in result.stdout
    assert result.stderr == ""


@pytest.mark.parametrize("ending", exit_cases.ENDINGS)
def test_exit_is_silent_and_keeps_the_scripts_code(run_script, tmp_path, ending):
    code = exit_cases.script(ending)
    result = run_script(code, returncode=exit_cases.EXIT_CODE, env={"TMPDIR": tmp_path})
    assert (result.stdout, result.stderr) == ("", "")
    assert not list(tmp_path.glob("xpuruntime*")), "a build was left behind"


@pytest.mark.parametrize(
    ("last_line", "returncode", "last_words"),
    [
        ("", 0, []),
        ("raise KeyError('mine')", 1, ["KeyError: 'mine'"]),
        ("signal.raise_signal(signal.SIGINT)", -2, ["KeyboardInterrupt"]),
        ("signal.raise_signal(signal.SIGTERM)", -15, []),
    ],
)
def test_other_ways_to_end_keep_their_meaning(run_script, last_line, returncode, last_words):
    prelude = "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
    code = with_live_objects(prelude + exit_cases.ENDINGS["everything"] + last_line)
    assert run_script(code, returncode=returncode).stderr.splitlines()[-1:] == last_words


def test_a_destructor_can_read_a_buffer_as_the_interpreter_exits(run_script):
    result = run_script(
        """
        class Report:
            def __init__(self):
                self.total = xr.zeros(1, "int32")
            def __del__(self):
                print(self.total.item())
        report = Report()
        """
    )
    assert (result.stdout, result.stderr) == ("0\n", "")


def test_a_handler_registered_before_first_use_can_still_use_the_runtime(run_script):
    early = """
        import asyncio, atexit
        async def awaiting():
            await stream
        def last():
            graph.replay()
            xr.Kernel("__global__ void nop() {}", "nop")
            asyncio.run(asyncio.wait_for(awaiting(), 60))
            print(number.item(), *xr.Pipeline(lambda x: x).map([np.ones(1)], timeout=60))
            try:
                stream.when_done(int).result(60)
            except xr.XpuRuntimeError as error:
                print("exiting" in str(error))
        atexit.register(last)
        """
    body = """
        list(xr.Pipeline(lambda x: x).map([np.ones(1)]))
        stream.wait_gate(gate)
        stream.when_done(int)
        """
    result = run_script(textwrap.dedent(early) + with_live_objects(body))
    assert (result.stdout, result.stderr) == ("2 [1.]\nTrue\n", "")
