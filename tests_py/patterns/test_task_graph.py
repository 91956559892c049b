"""TaskGraph."""

import random

import numpy as np
import pytest
from support import PATIENCE

import xpuruntime as xr


def launch(kernel, *args):
    xr.current_stream().launch(kernel, 1, 1, *args)
    return xr.current_stream()


def diamond(kernels, x, y):
    """Leaves 124 in x and 3 in y."""
    tasks = xr.TaskGraph()
    top = tasks.add(launch, kernels.store, x, 1)
    left = tasks.add(launch, kernels.append, x, 2, after=top)
    right = tasks.add(launch, kernels.store, y, 3, after=[top])
    tasks.add(launch, kernels.append, x, 4, after=(left, right, top))
    return tasks


def test_a_run_never_waits_and_is_joined(stream, gate, kernels):
    x, y = xr.zeros(1, "int32", stream=stream), xr.zeros(1, "int32", stream=stream)
    tasks = diamond(kernels, x, y)
    alone = tasks.add(launch, kernels.nop)
    closed = gate(stream)
    tasks.run(stream)
    assert not alone.result.query()  # it starts after the caller's work
    closed.open()
    stream.synchronize(PATIENCE)
    assert alone.result.query()
    assert (x.item(), y.item()) == (124, 3)


def test_a_stalled_task_holds_up_only_its_dependants(stream, gate, kernels):
    closed, tasks = gate(), xr.TaskGraph()
    free = tasks.add(launch, kernels.nop)
    stalled = tasks.add(lambda: xr.current_stream().wait_gate(closed))
    behind = tasks.add(lambda: xr.current_stream().record_event(), after=stalled)
    beside = tasks.add(lambda: xr.current_stream().record_event(), after=free)
    tasks.run(stream)
    beside.result.synchronize(PATIENCE)
    assert not behind.result.query()
    assert not stream.query()


def test_every_chain_starts_before_any_goes_on(device):
    tasks, calls = xr.TaskGraph(), []
    for chain in "abc":
        last = ()
        for link in "123":
            last = tasks.add(
                lambda name: calls.append((name, xr.current_stream())), chain + link, after=last
            )
    tasks.run()
    assert [name for name, _ in calls] == [chain + link for link in "123" for chain in "abc"]
    assert len({(name[0], stream) for name, stream in calls}) == len({s for _, s in calls}) == 3


def test_results_pass_between_tasks_on_every_run(device):
    tasks, numbers = xr.TaskGraph(), iter([1, 2])
    first = tasks.add(numbers.__next__)
    second = tasks.add(lambda a, b: a * b, first, 10)
    with pytest.raises(xr.XpuRuntimeError, match="has not run"):
        _ = second.result
    for expected in (10, 20):
        tasks.run()
        assert second.result == expected


def test_a_capture_keeps_just_the_dependencies(stream, kernels):
    x, y = xr.zeros(1, "int32", stream=stream), xr.zeros(1, "int32", stream=stream)
    tasks = diamond(kernels, x, y)
    with xr.GraphCapture(stream) as graph:
        tasks.run()
    assert sorted(map(tuple, graph.edges)) == [(0, 1), (0, 2), (1, 3), (2, 3)]
    assert x.item() == 0
    graph.replay()
    assert (x.item(), y.item()) == (124, 3)
    tasks.run(stream)
    assert x.item() == 124


def test_it_runs_inside_a_graphed_function(device, kernels):
    x, y = xr.zeros(1, "int32"), xr.zeros(1, "int32")
    step = xr.GraphExecutor(diamond(kernels, x, y).run)
    for _ in range(3):
        xr.current_stream().fill(y, 0)
        step()
        assert (x.item(), y.item()) == (124, 3)
    assert step.replay_count == 2, step.explain()


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
def test_a_task_that_raises(stream, gate, error):
    closed, tasks, called = gate(), xr.TaskGraph(), []

    def fail():
        xr.current_stream().wait_gate(closed)
        raise error

    tasks.add(called.append, "first")
    failed = tasks.add(fail)
    child = tasks.add(called.append, "child", after=failed)
    tasks.add(called.append, "grandchild", after=child)
    tasks.add(called.append, "unrelated")
    for _ in range(2):
        called.clear()
        with pytest.raises(error):
            tasks.run(stream)
        assert called == (["first", "unrelated"] if error is ValueError else ["first"])
    assert not stream.query()  # joined to the work that the task did queue
    closed.open()
    stream.synchronize(PATIENCE)


def test_exceptions_after_the_first_are_logged(stream, caplog):
    tasks = xr.TaskGraph()
    for key in "abc":
        tasks.add({}.__getitem__, key)
    with pytest.raises(KeyError, match="a"):
        tasks.run(stream)
    assert [record.exc_info[1].args for record in caplog.records] == [("b",), ("c",)]


@pytest.mark.parametrize("seed", range(3))
def test_random_graphs_match_a_serial_run(stream, kernels, seed):
    chance, count = random.Random(seed), 150
    values = xr.to_device(np.ones((count, 1), "float32"), stream=stream)
    tasks, added, expected = xr.TaskGraph(), [], [1.0] * count
    for i in range(count):
        if i < 40 or chance.random() < 0.2:
            added.append(tasks.add(int))
            continue
        a, b = chance.sample(range(i), 2)
        expected[i] = expected[a] + expected[b]
        arguments = kernels.add, values[a], values[b], values[i], 1
        added.append(tasks.add(launch, *arguments, after=[added[a], added[b]]))
    tasks.run(stream)
    assert values.numpy().ravel().tolist() == expected


def test_misuse(stream):
    tasks, foreign = xr.TaskGraph(), xr.TaskGraph().add(int)
    tasks.run()
    tasks.add(int)
    with pytest.raises(ValueError, match="another graph"):
        tasks.add(int, after=foreign)
    for arguments, after in [((3,), ()), ((int,), 3), ((int,), [3])]:
        with pytest.raises(TypeError):
            tasks.add(*arguments, after=after)
    assert len(tasks) == 1
    tasks.add(tasks.run)
    with pytest.raises(xr.XpuRuntimeError, match="being run"):
        tasks.run()
    stream.close()
    with pytest.raises(xr.ClosedError):
        tasks.run(stream)


@pytest.mark.xpu_allow_races
def test_tasks_that_share_a_buffer_are_ordered_as_they_were_called(device, kernels, gate):
    tasks, x, closed = xr.TaskGraph(), xr.zeros(1, "int32"), gate()
    tasks.add(lambda: (xr.current_stream().wait_gate(closed), launch(kernels.append, x, 1)))
    for digit in (2, 3):
        tasks.add(launch, kernels.append, x, digit)
    tasks.run(xr.Stream(non_blocking=True))
    closed.open()
    assert x.item() == 123
