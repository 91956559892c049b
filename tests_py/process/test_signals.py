"""The program's signals stay its own, although Go and the CPU device have handlers too."""

import os
import signal
import subprocess
import sys
import textwrap
import time

import pytest
from exit_cases import with_live_objects
from marks import cpu_only
from support import PATIENCE, run_python

import xpuruntime as xr

NO_CORE = "import resource; resource.setrlimit(resource.RLIMIT_CORE, (0, 0))\n"
STEPS = ["import xpuruntime as xr\n", "xr.current_device()\n", with_live_objects("number.item()\n")]
MOMENTS = ["before import", "after import", "after first use", "after a launch"]
# Only the CPU device has handlers of its own, so a GPU tries just the first moment and the last.
each_moment = pytest.mark.parametrize(
    ("device", "moment"),
    [*(("cpu", moment) for moment in MOMENTS), ("cuda", MOMENTS[0]), ("cuda", MOMENTS[-1])],
    indirect=["device"],
)


@pytest.fixture
def run_around(device):
    """Runs `setup` at one of the MOMENTS, and `then` after all of them."""

    def run(moment, setup, then, returncode=0):
        steps = list(STEPS)
        steps.insert(MOMENTS.index(moment), textwrap.dedent(setup) + "\n")
        code = NO_CORE + "".join(steps) + textwrap.dedent(then)
        return run_python("-c", code, device=device, returncode=returncode)

    return run


@each_moment
def test_faulthandler_dumps_a_wait_and_reports_a_crash(run_around, moment):
    result = run_around(
        moment,
        """
        import faulthandler, signal
        faulthandler.enable()
        faulthandler.register(signal.SIGUSR1, all_threads=False)  # it cannot read a running thread
        """,
        """
        import ctypes
        def waiting():
            stream.wait_gate(gate)
            interrupt = lambda: (signal.pthread_kill(main, signal.SIGUSR1), gate.open())
            main, timer = threading.get_ident(), threading.Timer(0.05, interrupt)
            timer.start()
            stream.synchronize()
            timer.join()
        def crashing():
            ctypes.string_at(8)
        waiting()
        crashing()
        """,
        returncode=-signal.SIGSEGV,
    )
    dump, crash = result.stderr.split("Fatal Python error: Segmentation fault")
    assert "most recent call first" in dump
    assert "in crashing" in crash
    assert "goroutine" not in result.stderr


@each_moment
def test_a_kernels_fault_is_an_exception_beside_faulthandler(run_around, moment):
    result = run_around(
        moment,
        "import faulthandler; faulthandler.enable()",
        """
        stream.launch(kernel, 1, 1, None)
        try:
            stream.synchronize()
        except xr.CudaError as error:
            print(error.code)
        """,
    )
    assert result.stdout == "700\n"
    # The newest handler sees a fault of the CPU device first, and reports it before passing it on.
    assert result.stderr == "" or moment == "after a launch"


@cpu_only
@pytest.mark.parametrize(
    ("crash", "number"),
    [
        ("import ctypes; ctypes.string_at(8)", signal.SIGSEGV),
        ("os.kill(os.getpid(), signal.SIGFPE)", signal.SIGFPE),
        ("os.abort()", signal.SIGABRT),
    ],
)
def test_another_librarys_crash_is_neither_hidden_nor_blamed_on_go(run_around, crash, number):
    assert run_around("after import", "", crash, returncode=-number).stderr == ""


@pytest.mark.parametrize("moment", ["before import", "after a launch"])
def test_the_programs_handlers_run_in_waits_and_under_load(run_around, moment):
    result = run_around(
        moment,
        """
        import signal
        caught = []
        names = "INT TERM HUP QUIT USR1 USR2 ALRM CHLD WINCH PIPE PROF".split()
        numbers = [getattr(signal, "SIG" + name) for name in names]
        for each in numbers:
            signal.signal(each, lambda number, frame: caught.append(number))
        """,
        """
        def send():
            for each in numbers:
                os.kill(os.getpid(), each)
        def use_and_open(*details):
            if set(caught) >= set(numbers):
                signal.signal(signal.SIGVTALRM, lambda *details: None)  # or a slow wait would nest
                if xr.zeros(1, stream=free).item() == 0:
                    gate.open()
        free = xr.Stream(non_blocking=True)
        signal.signal(signal.SIGVTALRM, use_and_open)
        def keep_asking():
            send()
            while not gate.is_open:
                signal.pthread_kill(threading.main_thread().ident, signal.SIGVTALRM)
                threading.Event().wait(0.05)
        caught.clear()
        stream.wait_gate(gate)
        asker = threading.Timer(0.02, keep_asking)
        asker.daemon = True
        asker.start()
        stream.synchronize(timeout=60)
        asker.join()

        import numpy as np
        array = np.arange(1 << 18)
        signal.setitimer(signal.ITIMER_REAL, 0.0002, 0.0002)
        for _ in range(10):
            for _ in range(100):
                graph.replay()
            assert (xr.to_device(array).numpy() == array).all()
        xr.Kernel(f"__global__ void k() {{}} // {os.urandom(8).hex()}", "k")
        signal.setitimer(signal.ITIMER_REAL, 0)
        print(number.item())
        """,
    )
    assert (result.stdout, result.stderr) == ("1001\n", "")


def test_a_signal_that_the_program_blocks_waits_for_it(device):
    result = run_python(
        "-c",
        "".join(STEPS)
        + textwrap.dedent(
            """
            assert signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM]) == set()
            os.kill(os.getpid(), signal.SIGTERM)
            graph.replay(), number.item()
            print(signal.sigwait([signal.SIGTERM]).name)
            """
        ),
        device=device,
        env={"OPENBLAS_NUM_THREADS": 1, "OMP_NUM_THREADS": 1},  # those threads would take it
    )
    assert result.stdout == "SIGTERM\n"


@cpu_only
def test_a_broken_pipe_is_still_an_exception(run_around):
    result = run_around(
        "after import",
        "",
        """
        reader, writer = os.pipe()
        os.close(reader)
        try:
            os.write(writer, b"x")
        except BrokenPipeError:
            print("broken")
        """,
    )
    assert result.stdout == "broken\n"


@cpu_only
def test_a_sigpipe_that_arrives_inside_a_call_reaches_its_handler(run_around):
    result = run_around(
        "before import",
        """
        import signal
        caught = []
        signal.signal(signal.SIGPIPE, lambda *details: caught.append(1))
        """,
        """
        import numpy as np, time
        array, copying, main = np.ones(1 << 22), True, threading.get_ident()
        def send():
            global copying
            for count in range(1, 11):
                signal.pthread_kill(main, signal.SIGPIPE)
                deadline = time.monotonic() + 10
                while len(caught) < count and time.monotonic() < deadline:
                    time.sleep(0.001)
                if len(caught) < count:
                    break
            copying = False
        daemons(send)
        while copying:
            xr.to_device(array)
        print(len(caught))
        """,
    )
    assert result.stdout == "10\n"


@cpu_only
def test_kernels_compile_in_a_program_that_ignores_its_children(run_around):
    result = run_around(
        "after import",
        "import signal; signal.signal(signal.SIGCHLD, signal.SIG_IGN)",
        """
        fresh = f"// {os.urandom(8).hex()}"
        stream.launch(xr.Kernel("__global__ void k(int* x) { *x = 5; }" + fresh, "k"), 1, 1, number)
        print(number.item())
        try:
            xr.Kernel("__global__ void k() { undeclared(); }", "k")
        except xr.CompileError as error:
            print("undeclared" in str(error))
        """,
    )
    assert result.stdout == "5\nTrue\n"


def test_ctrl_c_as_a_capture_begins_leaves_none_open(stream, monkeypatch):
    def interrupt():
        raise KeyboardInterrupt

    graph = xr.GraphCapture(stream)
    monkeypatch.setattr("xpuruntime._frameworks.imported", interrupt)
    with pytest.raises(KeyboardInterrupt), graph:
        pass
    assert graph.state is xr.GraphState.UNINITIALIZED
    assert xr.current_stream() is not stream
    stream.synchronize()


ON_A_THREAD = "import threading; t = threading.Thread(target=lambda: {}); t.start(); t.join()"


@cpu_only
@pytest.mark.parametrize(
    "setup",
    [
        "",
        "import faulthandler; faulthandler.enable()",
        "import xpuruntime, faulthandler; faulthandler.enable()",
        ON_A_THREAD.format("__import__('xpuruntime')"),
        ON_A_THREAD.format("__import__('xpuruntime').Stream()"),
    ],
    ids=["plain", "faulthandler first", "faulthandler second", "thread imports", "thread uses"],
)
def test_many_signals_may_arrive_at_once(run_around, setup):
    """Their handlers nest, and would overflow Go's signal stack or faulthandler's."""
    result = run_around(
        "before import",
        setup,
        """
        numbers, caught = range(signal.SIGRTMIN + 2, signal.SIGRTMAX), []
        for each in numbers:
            signal.signal(each, lambda number, frame: caught.append(number))
        signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
        for each in numbers:
            signal.raise_signal(each)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, numbers)
        print(sorted(caught) == list(numbers))
        """,
    )
    assert result.stdout == "True\n"


@cpu_only
@pytest.mark.parametrize(
    "start",
    [
        "import xpuruntime; use()",
        ON_A_THREAD.format("__import__('xpuruntime')") + "; use()",
        "atexit.register(use)",
        ON_A_THREAD.format("__import__('xpuruntime')") + "; atexit.register(use)",
    ],
    ids=["main thread", "imported on another", "first use at exit", "both"],
)
def test_go_may_be_preempted_after_faulthandler_has_gone(device, start, tmp_path):
    code = NO_CORE + textwrap.dedent(f"""
        import atexit, functools, os
        def use():
            import xpuruntime as xr
            global kept
            kept = [xr.Gate() for _ in range(100)]
            # Python drops these hooks only after faulthandler has gone.
            os.register_at_fork(before=functools.partial(len, [xr.Stream() for _ in range(500)]))
            print(flush=True)
        {start}
        """)
    errors = tmp_path / "errors"
    for _ in range(5):  # the moment is brief
        with (
            errors.open("w") as stderr,
            subprocess.Popen(
                [sys.executable, "-X", "faulthandler", "-c", code],
                env={**os.environ, "XPURUNTIME_DEVICE": str(device)},
                stdout=subprocess.PIPE,
                stderr=stderr,
            ) as child,
        ):
            child.stdout.readline()
            deadline = time.monotonic() + PATIENCE
            while child.poll() is None:
                os.kill(child.pid, signal.SIGURG if time.monotonic() < deadline else signal.SIGKILL)
        assert (child.returncode, errors.read_text()) == (0, "")
