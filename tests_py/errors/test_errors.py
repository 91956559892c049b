"""The error classes, their messages, and misuse that must not crash the interpreter."""

import pickle
import textwrap

import pytest

import xpuruntime as xr

ERRORS = "CudaError OutOfMemoryError CaptureError CompileError ClosedError NoDeviceError ForkError"

FAILED_ASSERT = """
import sys
kernel = xr.Kernel("__global__ void check(int* x) { assert(*x == 42); }", "check")
stream, number = xr.Stream(), xr.zeros(1, "int32")
with xr.GraphCapture(stream) as graph:
    stream.launch(kernel, 1, 1, number)
"""


@pytest.mark.parametrize("name", [*ERRORS.split(), "RaceError"])
def test_every_error_has_the_one_base(name):
    assert issubclass(getattr(xr, name), xr.XpuRuntimeError)
    assert issubclass(xr.XpuRuntimeError, RuntimeError)
    assert issubclass(getattr(xr, name), MemoryError) == (name == "OutOfMemoryError")


def test_a_message_names_the_operation_and_the_cause(kernels, stream):
    freed = xr.empty(1, "int32")
    freed.free()
    for call, words in [
        (lambda: stream.launch(kernels.store, 1, 2000, None, 1), ["launch", "2000", "1024"]),
        (lambda: stream.launch(kernels.store, 1, 1, xr.empty(1), 1), ["store", "float32", "int"]),
        (lambda: stream.launch(kernels.store, 1, 1, None, 2**31), ["store", str(2**31)]),
        (lambda: stream.fill(freed, 1), ["fill", "free"]),
        (lambda: stream.copy(xr.empty(3), xr.empty(5)), ["copy", "3", "5"]),
        (lambda: xr.Device("abacus"), ["abacus", "cuda", "cpu"]),
    ]:
        with pytest.raises((xr.XpuRuntimeError, TypeError, ValueError, OverflowError)) as caught:
            call()
        for word in words:
            assert word in str(caught.value).lower()


def test_an_error_survives_pickling(device):
    with pytest.raises(xr.OutOfMemoryError) as caught:
        xr.empty(1 << 50)
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (type(copy), str(copy)) == (xr.OutOfMemoryError, str(caught.value))


@pytest.mark.parametrize("run", ["stream.launch(kernel, 1, 1, number)", "graph.replay()"])
def test_a_failed_assert_is_a_sticky_error_and_exit_stays_clean(run_script, run):
    result = run_script(
        FAILED_ASSERT
        + textwrap.dedent(
            f"""
            import pickle
            {run}
            for call in (stream.synchronize, number.item, xr.current_device().synchronize):
                try:
                    call()
                except xr.CudaError as error:
                    copy = pickle.loads(pickle.dumps(error))
                    print("caught", error.code, copy.name)
            graph.close(), stream.close(), number.free()
            sys.exit(3)
            """
        ),
        returncode=3,
    )
    assert result.stdout.count("caught 710 CUDA_ERROR_ASSERT") == 3
    assert "*x == 42" in result.stderr + result.stdout
    assert "Traceback" not in result.stderr
    assert "Exception ignored" not in result.stderr


def test_a_fault_that_nobody_waits_for_does_not_change_the_exit_code(run_script):
    result = run_script(FAILED_ASSERT + "graph.replay()\nsys.exit(3)", returncode=3)
    assert "Traceback" not in result.stderr


def test_a_wild_pointer_is_an_exception(run_script):
    result = run_script(
        """
        kernel = xr.Kernel("__global__ void wild(int* x) { *x = 1; }", "wild")
        xr.current_stream().launch(kernel, 1, 1, None)
        try:
            xr.current_stream().synchronize()
        except xr.CudaError as error:
            print(error.code, error.name)
        """
    )
    assert (result.stdout, result.stderr) == ("700 CUDA_ERROR_ILLEGAL_ADDRESS\n", "")


def test_no_call_with_wrong_arguments_crashes(run_script):
    """Calls every public method with every short mix of plausible and absurd values."""
    result = run_script(
        """
        import contextvars, itertools, warnings
        warnings.simplefilter("ignore")
        kernel = xr.Kernel("__global__ void nop() {}", "nop")

        def objects():
            gate = xr.Gate()
            gate.open()
            return [xr.Stream(), xr.Event(True), xr.zeros(2), xr.GraphCapture(), gate]

        def attempt(index, name, picks):
            subject = objects()[index]
            values = [None, -1, 2**70, "x", (1, None), object(), kernel, *objects()]
            try:
                member = getattr(subject, name)
                if callable(member):
                    member(*(values[pick] for pick in picks))
            except (xr.XpuRuntimeError, TypeError, ValueError, OverflowError, LookupError):
                pass
            finally:
                if isinstance(subject, xr.GraphCapture):
                    subject.close()

        calls = 0
        for index, subject in enumerate(objects()):
            names = [name for name in dir(subject) if not name.startswith("_")]
            for name, count in itertools.product(names, range(3)):
                for picks in itertools.product(range(12), repeat=count):
                    contextvars.copy_context().run(attempt, index, name, picks)
                    calls += 1
        print(calls)
        """
    )
    assert int(result.stdout) > 5000


def test_copied_and_half_made_objects_do_not_crash(run_script):
    run_script(
        """
        import contextlib, copy, pickle
        kernel = xr.Kernel("__global__ void nop() {}", "nop")
        stream, event, buffer = xr.Stream(), xr.Event(), xr.zeros(2)
        for original in (stream, event, buffer, kernel, xr.GraphCapture(), xr.Gate()):
            for clone in (copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))):
                with contextlib.suppress(TypeError):
                    clone(original)
            with contextlib.suppress(Exception):
                hollow = type(original).__new__(type(original))
                for name in dir(hollow):
                    if not name.startswith("_"):
                        with contextlib.suppress(Exception):
                            getattr(hollow, name)()
        # A dropped copy must not have closed its original.
        stream.launch(kernel, 1, 1)
        stream.record_event(event).synchronize()
        assert buffer.numpy().tolist() == [0, 0]
        """
    )
