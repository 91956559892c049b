"""The jobs of the soak. Each runs with a new stream current, and checks every byte that it made."""

import asyncio
import contextlib
import functools
import threading

import numpy as np
from peer import Peer

import xpuruntime as xr

PATIENCE = 120

SOURCE = """
__global__ void mix(const unsigned* x, unsigned* y, unsigned a, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = x[i] * 3 + a;
}

__global__ void count_down(int* left, unsigned* turns) { --*left, ++*turns; }
"""
NAMES = ("mix", "count_down")

# Apart, since beside other threads a module's variables rule padding out.
WITH_VARIABLE = """
__device__ unsigned bias;
__global__ void add_bias(unsigned* x) { x[threadIdx.x] += bias; }
"""

JOBS = []


def job(function):
    JOBS.append(function)
    return function


@functools.cache
def kernel(name):
    return xr.Kernel(SOURCE, name)


PEER_TURN = threading.Lock()
PEER_CODE = """
def copy_and_clear(*handles):
    x, event = map(xr.from_ipc, handles)
    y, stream = xr.empty_like(x), xr.current_stream()
    stream.copy(y, x)
    stream.fill(x, 0)
    event.record()
    return y.ipc_handle(keep=True)
"""


@functools.cache
def peer(device):
    made = Peer(device)
    made.run(PEER_CODE)
    return made


def expect(found, wanted):
    if not np.array_equal(found, wanted):
        wrong = np.flatnonzero(np.ravel(found) != np.ravel(wanted))
        raise AssertionError(f"{wrong.size} of {np.size(wanted)} items are wrong, from {wrong[0]}")


def numbers(rng, most=1 << 16):
    """Random items, whose count is as likely to be in the tens as in the thousands."""
    return rng.integers(0, 1 << 32, int(most ** rng.random()), "uint32")


def mix(x, a=1, out=None):
    y = xr.empty_like(x) if out is None else out
    xr.current_stream().launch(kernel("mix"), (x.size + 255) // 256, 256, x, y, a, x.size)
    return y


def mixed(array, a=1, times=1):
    for _ in range(times):
        array = array * np.uint32(3) + np.uint32(a)
    return array


@job
def chain_of_temporaries(rng, stream):
    array, times = numbers(rng, 1 << 12), int(1500 ** rng.random())
    x = xr.to_device(array)
    for _ in range(times):
        x = mix(x)
    expect(x.numpy(), mixed(array, times=times))


@job
def large_and_strided_copies(rng, stream):
    array = numbers(rng, 1 << 22)
    x = xr.to_device(array[::-1])
    found = np.empty(2 * array.size, "uint32")[::2]
    stream.copy(found, x)
    expect(found, array[::-1])


@job
def freed_while_another_stream_reads(rng, stream):
    array, reader = numbers(rng), xr.Stream(non_blocking=bool(rng.integers(2)))
    x = xr.to_device(array)
    reader.wait_event(stream.record_event())
    y = reader.enqueue(mix, x)
    x.free()
    stream.fill(xr.empty(array.shape, "uint32"), 0)
    reader.close()
    expect(y.numpy(), mixed(array))


def in_turns(rng, stream):
    """Returns a function that queues work on any of four streams, with no event between them."""
    streams = [stream, xr.Stream(), xr.Stream(non_blocking=True), xr.Stream(non_blocking=True)]

    def queue(function, *args):
        chosen = streams[rng.integers(len(streams))]
        try:
            return chosen.enqueue(function, *args)
        except xr.RaceError:  # the checker is on, and has refused the call
            for other in streams:
                chosen.wait_stream(other)
            return chosen.enqueue(function, *args)

    return queue


@job
def streams_with_no_events(rng, stream):
    array, times, queue = numbers(rng), int(rng.integers(1, 20)), in_turns(rng, stream)
    x, half = xr.to_device(array), array.size // 2
    with xr.GraphCapture(stream) as graph:
        mix(x, out=x)
    for _ in range(times):
        queue(mix, x[:half], 1, x[:half])
        queue(mix, x[half:], 1, x[half:])
        queue(lambda: graph.replay(xr.current_stream()))
    expect(queue(mix, x).numpy(), mixed(array, times=2 * times + 1))


@job
def producer_that_runs_ahead(rng, stream):
    queue, results = in_turns(rng, stream), []
    for a in range(rng.integers(16)):
        batch = xr.empty(1 << 20, "uint32")[:64]
        stream.fill(batch, a)
        results.append(queue(mix, batch))
    for a, result in enumerate(results):
        expect(result.numpy(), mixed(np.full(64, a, "uint32")))


@job
def host_memory(rng, stream):
    array = numbers(rng)
    shared = xr.empty(array.shape, "uint32", kind=str(rng.choice(["pinned", "managed"])))
    shared.host_view()[:] = array
    stream.copy(shared, mix(shared))
    view = shared.host_view()
    shared.free()
    expect(view, mixed(array))


@job
def through_another_device(rng, stream):
    array = numbers(rng)
    far = xr.empty(array.shape, "uint32", stream=xr.current_stream("cpu:1"))
    x = xr.empty(array.shape, "uint32")
    stream.copy(far, mix(xr.to_device(array)))
    stream.copy(x, far)
    expect(x.numpy(), mixed(array))


@job
def updated_graph(rng, stream):
    array, a = numbers(rng), xr.Param(1)
    x, y, other = xr.to_device(array), xr.empty_like(array), xr.to_device(~array)
    start, end = xr.Event(True), xr.Event(True)
    with xr.GraphCapture(stream, parallel=bool(rng.integers(2))) as graph:
        start.record()
        mix(mix(mix(x, a), a), a, out=y)
        end.record()
    graph.replay()
    expect(y.numpy(), mixed(array, 1, 3))
    a.value = 5
    graph.replace({x: other})
    graph.replay()
    assert start.elapsed_time(end) >= 0
    del graph
    expect(y.numpy(), mixed(~array, 5, 3))


@job
def loop_on_the_device(rng, stream):
    count = int(rng.integers(20))
    left, turns = xr.to_device([count], "int32"), xr.zeros(1, "uint32")
    with xr.GraphCapture(stream) as graph, graph.while_(left):
        stream.launch(kernel("count_down"), 1, 1, left, turns)
    graph.replay()
    expect(turns.numpy(), [count])


@job
def graphed_function(rng, stream):
    twice = xr.GraphExecutor(lambda x: mix(mix(x)), buckets=(16, 256), max_graphs=1)
    arrays = [numbers(rng, 400) for _ in range(6)]
    results = [twice(xr.to_device(array)) for array in arrays]
    for array, result in zip(arrays, results, strict=True):
        expect(result.numpy(), mixed(array, times=2))


class Layer:
    """A model in small, with each kind of state that a graphed call must follow."""

    def __init__(self, weights):
        self.weights, self.a, self.options = weights, 1, {"times": 1}

    def forward(self, x):
        y = xr.empty((2, x.size), "uint32")
        for _ in range(self.options["times"]):
            x = mix(x, self.a)
        xr.current_stream().copy(y[0], x)
        mix(self.weights, self.a, out=y[1])
        return y


@job
def graphed_function_whose_state_changes(rng, stream):
    array, queue = numbers(rng, 400), in_turns(rng, stream)
    layer, weights, checks = Layer(xr.to_device(array)), array, []
    forward = xr.GraphExecutor(layer.forward, max_graphs=int(rng.integers(1, 5)))
    for change in ["none", "none", *rng.choice(["none", "a", "times", "replace", "write"], 10)]:
        if change == "a":
            layer.a = int(rng.integers(3))
        elif change == "times":
            layer.options["times"] = int(rng.integers(1, 3))
        elif change == "replace":
            weights = ~weights
            layer.weights = xr.to_device(weights)
        elif change == "write":
            weights = mixed(weights)
            queue(mix, layer.weights, 1, layer.weights)
        array = array + np.uint32(1)
        wanted = [mixed(array, layer.a, layer.options["times"]), mixed(weights, layer.a)]
        checks.append((queue(forward, xr.to_device(array)), wanted))
    assert forward.replay_count, forward.explain()
    for result, wanted in checks:
        expect(result.numpy(), wanted)


@job
def callbacks_and_awaits(rng, stream):
    array = numbers(rng)
    x, order = mix(xr.to_device(array)), []
    futures = [stream.when_done(order.append, i) for i in range(20)]
    read = stream.when_done(x.numpy)

    async def awaited():
        y = mix(x)
        await (stream if rng.integers(2) else stream.record_event())
        return y.numpy()

    expect(asyncio.run(awaited()), mixed(array, times=2))
    expect(read.result(PATIENCE), mixed(array))
    assert all(future.done() for future in futures)
    expect(order, range(20))


@job
def pipeline(rng, stream):
    arrays = [numbers(rng) for _ in range(6)]
    results = xr.Pipeline(lambda x: mix(x), lambda x: mix(x)).map(arrays)
    for array in arrays[: rng.integers(1, 8)]:  # sometimes it is dropped halfway
        expect(next(results), mixed(array, times=2))


@job
def channel_between_threads(rng, stream):
    array, device = numbers(rng), stream.device
    channel, x = xr.Channel(array.shape, "uint32"), xr.to_device(array)

    def produce():
        with channel, xr.Stream(non_blocking=True, device=device) as own:
            own.wait_stream(stream)
            for a in range(5):
                with channel.produce(own) as slot:
                    mix(x, a, out=slot)

    producer, results = threading.Thread(target=produce), []
    producer.start()
    with contextlib.suppress(xr.ClosedError):
        while True:
            with channel.consume(stream, timeout=PATIENCE) as slot:
                results.append(mix(slot))
    producer.join()
    expect([result.numpy() for result in results], [mixed(mixed(array, a)) for a in range(5)])


@job
def pool_and_tasks(rng, stream):
    array = numbers(rng)
    x = xr.to_device(array)
    with xr.StreamPool(1, max_size=3) as pool:
        futures = [pool.submit(mix, x, a) for a in range(4)]
    tasks, first = xr.TaskGraph(), xr.empty_like(x)
    root = tasks.add(mix, x, 1, first)
    leaves = [tasks.add(mix, first, a, after=[root]) for a in range(3)]
    tasks.run()
    for a, future in enumerate(futures):
        expect(future.result(PATIENCE).numpy(), mixed(array, a))
    for a, leaf in enumerate(leaves):
        expect(leaf.result.numpy(), mixed(mixed(array), a))


@job
def exchanged_arrays(rng, stream):
    array = numbers(rng)
    x = mix(xr.to_device(array))
    x.__dlpack__()  # never consumed
    pinned = xr.empty(array.shape, "uint32", kind="pinned")
    stream.copy(pinned, mix(xr.asbuffer(x)))
    x.free()
    expect(np.from_dlpack(pinned), mixed(array, times=2))


@job
def shared_with_another_process(rng, stream):
    array, event = numbers(rng, 1 << 20), xr.Event(interprocess=True)
    x = mix(xr.to_device(array))
    handles = [x.ipc_handle(), event.ipc_handle()]
    with PEER_TURN:
        theirs = peer(stream.device).run("copy_and_clear(*handles)", handles=handles)
    stream.wait_event(event)
    y = xr.from_ipc(theirs)
    expect(mix(x).numpy(), mixed(np.zeros_like(array)))
    x.free()
    expect(mix(y).numpy(), mixed(array, times=2))


@job
def short_lived_module(rng, stream):
    if rng.integers(4):  # unloading stalls a GPU
        return
    array, module = rng.integers(0, 1000, 33, "uint32"), xr.Module(WITH_VARIABLE, "add_bias")
    x = xr.to_device(array[1:])
    stream.copy(module.symbol("bias").view("uint32"), array[:1])
    stream.launch(module["add_bias"], 1, 32, x)
    module.close()
    expect(x.numpy(), array[1:] + array[0])


@job
def mistakes_and_housekeeping(rng, stream):
    array = numbers(rng)
    x = xr.to_device(array)
    with contextlib.suppress(ZeroDivisionError), xr.GraphCapture(stream):
        mix(mix(x), 1 // 0)
    with contextlib.suppress(xr.OutOfMemoryError):
        xr.empty(1 << 50)
    cycle = [mix(x)]
    cycle.append(cycle)
    with contextlib.suppress(TimeoutError):
        stream.synchronize(timeout=0)
    if not rng.integers(16):
        stream.device.memory.empty_cache()
    expect(cycle[0].numpy(), mixed(array))
