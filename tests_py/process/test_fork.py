"""Child processes: fork, multiprocessing's pools and PyTorch's DataLoader."""

import textwrap

import pytest
import support
from exit_cases import with_live_objects
from libraries import require


@pytest.fixture
def run_file(device, tmp_path):
    """Runs code from a file, which spawned workers can import, and returns its lines of output."""

    def run(code, *arguments):
        script = tmp_path / "parent.py"
        script.write_text(textwrap.dedent(code))
        # Python itself warns of any fork beside threads.
        result = support.run_python("-Wignore", script, *arguments, device=device)
        assert result.stderr == ""
        return result.stdout.splitlines()

    return run


def test_a_child_forked_after_import_alone_can_use_the_runtime(run_script):
    run_script(
        """
        import os, signal
        if os.fork() == 0:
            signal.alarm(200)
            stream = xr.Stream()
            # Enough garbage to run Go's collector, which needs threads that a fork does not copy.
            for _ in range(20):
                with xr.GraphCapture(stream) as graph:
                    for _ in range(1000):
                        number = xr.zeros(1, "int32")
                graph.replay()
                assert number.item() == 0
            os._exit(5)
        assert os.waitstatus_to_exitcode(os.wait()[1]) == 5
        assert xr.zeros(1).item() == 0
        """
    )


def test_a_child_forked_after_use_is_told_to_spawn_and_harms_nothing(run_script):
    result = run_script(
        with_live_objects(
            """
            import warnings
            warnings.simplefilter("ignore", DeprecationWarning)
            capsule, imported = pinned.__dlpack__(), xr.asbuffer(np.ones(1))
            pipeline, executor = xr.Pipeline(lambda x: x), xr.graphed(xr.zeros_like)
            executor(number)
            stream.wait_gate(gate)
            graph.replay()
            if os.fork() == 0:
                signal.alarm(200)
                for call in (
                    xr.Stream, xr.Event, xr.Gate, xr.devices, stream.query, stream.synchronize,
                    event.record, number.item, graph.replay, lambda: xr.zeros(1),
                    lambda: stream.launch(kernel, 1, 1, number), number.__dlpack__,
                    lambda: xr.asbuffer(np.ones(1)), lambda: stream.when_done(print),
                    xr.StreamPool, xr.TaskGraph, lambda: xr.Channel(1, "int32"),
                    lambda: list(pipeline.map([np.ones(1)])), lambda: executor(number),
                ):
                    try:
                        call()
                    except xr.ForkError as error:
                        assert "spawn" in str(error), error
                    else:
                        sys.exit(f"{call} was accepted")
                del kernel, stream, event, gate, number, pinned, view, graph, call
                del capsule, imported, pipeline, executor
                gc.collect()
                sys.exit(5)
            assert os.waitstatus_to_exitcode(os.wait()[1]) == 5
            assert not stream.query()
            gate.open()
            assert number.item() == 2
            """
        )
    )
    assert result.stderr == ""


@pytest.mark.parametrize("method", ["fork", "forkserver", "spawn"])
def test_pools_before_and_after_the_parents_first_use(run_file, method):
    before, after, parent = run_file(
        """
        import multiprocessing, sys
        import xpuruntime as xr

        def round_trip(value):
            return xr.to_device([value]).item()

        def in_pool():
            with multiprocessing.get_context(sys.argv[1]).Pool(2) as pool:
                try:
                    return pool.map_async(round_trip, range(4)).get(200)
                except xr.ForkError as error:
                    return error

        if __name__ == "__main__":
            print(in_pool())
            kept = xr.to_device([7])
            print(in_pool())
            print(kept.item())
        """,
        method,
    )
    assert (before, parent) == ("[0, 1, 2, 3]", "7")
    assert "spawn" in after if method == "fork" else after == before


@pytest.mark.parametrize("pool", ["Pool", "ProcessPoolExecutor"])
def test_a_forked_worker_that_is_sent_our_objects_answers_with_the_error(run_file, pool):
    lines = run_file(
        """
        import concurrent.futures, multiprocessing, operator, sys
        import numpy as np
        import xpuruntime as xr

        def same(x):
            return x

        def run(pipeline):
            return list(pipeline.map([np.ones(1)]))

        def call(*task):
            if sys.argv[1] == "Pool":
                return pool.apply_async(task[0], task[1:]).get(200)
            return pool.submit(*task).result(200)

        x, kernel = xr.zeros(2), xr.Kernel("__global__ void nop() {}", "nop")
        forking = multiprocessing.get_context("fork")
        if sys.argv[1] == "Pool":
            pool = forking.Pool(1)
        else:
            pool = concurrent.futures.ProcessPoolExecutor(1, forking)
        with pool:
            for task in (
                (xr.Buffer.numpy, x), (len, x), (np.asarray, x), (xr.asbuffer, x), (same, x),
                (operator.attrgetter("name"), kernel), (list, kernel.module), (str, x.device),
                (run, xr.Pipeline(same)), (xr.graphed(same), x),
            ):
                try:
                    print(call(*task))
                except Exception as error:
                    print("refused" if "spawn" in str(error) else repr(error))
            print(call(isinstance, x, xr.Buffer))
        """,
        pool,
    )
    assert lines == ["refused"] * 10 + ["True"]


def test_forks_beside_busy_threads_never_hang(run_script):
    """The child inherits whatever locks those threads held, so it must touch none."""
    run_script(
        with_live_objects(
            """
            import subprocess, warnings
            warnings.simplefilter("ignore", DeprecationWarning)
            def work():
                while True:
                    graph.replay()
                    xr.zeros(100, stream=stream).numpy()
            daemons(work, work)
            for _ in range(10):
                if os.fork() == 0:
                    signal.alarm(200)
                    del kernel, stream, event, gate, number, pinned, view, graph
                    try:
                        xr.zeros(1)
                    except xr.ForkError:
                        sys.exit(5)
                assert os.waitstatus_to_exitcode(os.wait()[1]) == 5
            assert subprocess.run(["true"], preexec_fn=gc.collect).returncode == 0
            assert xr.zeros(1, stream=stream).item() == 0
            """
        )
    )


def test_a_data_loader_with_workers(run_file):
    require("torch")
    *sums, refusal = run_file(
        """
        import numpy as np
        import torch
        import xpuruntime as xr

        class Plain(torch.utils.data.Dataset):
            def __len__(self):
                return 8

            def __getitem__(self, index):
                return np.full(4, index, "float32")

        class OnDevice(Plain):
            def __getitem__(self, index):
                return xr.to_device(super().__getitem__(index)).numpy()

        def load(dataset, method, workers=2):
            return torch.utils.data.DataLoader(
                dataset, 2, num_workers=workers, multiprocessing_context=method, timeout=200
            )

        def total(batches):
            return sum(xr.to_device(batch.numpy()).numpy().sum() for batch in batches)

        if __name__ == "__main__":
            print(total(load(OnDevice(), "fork")))  # they fork before the parent's first use
            plain = Plain()
            plain.inherited = xr.zeros(8), xr.Stream()
            print(total(load(plain, "fork")))
            print(total(load(OnDevice(), "spawn", 1)))
            try:
                total(load(OnDevice(), "fork"))
            except xr.ForkError as error:
                print(str(error).split("ForkError: ")[-1].strip())
        """
    )
    assert sums == ["112.0"] * 3
    assert "spawn" in refusal


ORDINARY_ARRAYS = {
    "map": "xr.Pipeline(lambda x: x).map(batches)",
    "tuples": "(x for _, x in xr.Pipeline(lambda x: (xr.zeros(3), x)).map(batches))",
    "amap": "each_of(xr.Pipeline(lambda x: x).amap(batches))",
    "numpy": "(pinned(batch).numpy() for batch in batches)",
    "array": "(np.array(pinned(batch)) for batch in batches)",
    "dlpack": "(np.from_dlpack(pinned(batch), copy=True) for batch in batches)",
}


@pytest.mark.parametrize("source", ORDINARY_ARRAYS)
def test_an_ordinary_array_is_not_shared_with_a_forked_child(run_script, source):
    if source == "dlpack":
        pytest.importorskip("numpy", "2.3", reason="from_dlpack gives no writable copy before")
    run_script(
        f"""
        import asyncio, multiprocessing, os, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        forking = multiprocessing.get_context("fork")

        def pinned(batch):
            buffer = xr.empty_like(batch, kind="pinned")
            buffer.host_view()[:] = batch
            return buffer

        def each_of(results, loop=asyncio.new_event_loop()):
            while (result := loop.run_until_complete(anext(results, None))) is not None:
                yield result

        def in_child(result, value, parent_is_done):
            assert parent_is_done.wait(200) and (result == value).all()
            if os.fork() == 0:
                result[:] = -3
                os._exit(0)
            assert os.wait()[1] == 0 and (result == value).all()
            result[:] = -2

        batches = (np.full(size, i, "int32") for i, size in enumerate([1, 1000, 300_000] * 4))
        done, children, kept = forking.Event(), [], []
        for value, result in enumerate({ORDINARY_ARRAYS[source]}):
            children.append(forking.Process(target=in_child, args=(result, value, done)))
            children[-1].start()
            result[:] = -1
            if value % 5 == 0:  # the memory of the others serves later results
                kept.append(result)
        done.set()
        for child in children:
            child.join()
        assert [child.exitcode for child in children] == [0] * 12
        assert all((result == -1).all() for result in kept)
        """
    )
