"""States in which a script may end. The suite tries each once, and soak_exits.py many times."""

import textwrap

EXIT_CODE = 7

LIVE_OBJECTS = """
import gc, os, signal, sys, threading
kernel = xr.Kernel("__global__ void bump(int* x) { *x += 1; }", "bump")
stream, event, gate = xr.Stream(), xr.Event(), xr.Gate()
number, pinned = xr.zeros(1, "int32"), xr.zeros(8, kind="pinned")
view = pinned.host_view()
with xr.GraphCapture(stream) as graph:
    stream.launch(kernel, 1, 1, number)
graph.replay()

def daemons(*calls):
    started = threading.Barrier(len(calls) + 1)
    for call in calls:
        threading.Thread(target=lambda call=call: (started.wait(), call()), daemon=True).start()
    started.wait()

def wait_for_signal(number):
    stream.wait_gate(gate)
    threading.Timer(0.02, os.kill, (os.getpid(), number)).start()
    stream.synchronize()
"""

# Each of these leaves the others possible, so "everything" is all of them in turn.
_STATES = {
    "live graphs": """
        cycle = [graph, stream, number, kernel]
        cycle.append(cycle)
        for _ in range(500):
            graph.replay()
        """,
    "exported tensors": """
        exported = xr.zeros(256)
        unused, consumed = exported.__dlpack__(), xr.asbuffer(exported)
        shared = np.from_dlpack(xr.zeros(256, kind="pinned"))
        imported = xr.asbuffer(np.ones(256, "float32"))
        xr.Stream(device=imported.device).fill(imported, 2)
        exported.free()
        """,
    "running tools": """
        checking, profiling = xr.check_races(), xr.profile()
        stream.synchronize()
        checking.__enter__(), profiling.__enter__()
        unread = xr.Pipeline(lambda x: x).map([np.ones(1 << 20)] * 8)
        next(unread)
        """,
    "closed gate": """
        held, doomed = xr.Stream(non_blocking=True), xr.zeros(1, "int32")
        held.wait_gate(gate)
        held.launch(kernel, 1, 1, doomed)
        doomed.free()
        """,
    "pending callbacks": """
        import atexit
        late = xr.Stream(non_blocking=True)
        late.wait_gate(gate)
        futures = [each.when_done(late.query) for each in (stream, late) for _ in range(200)]
        pool = xr.StreamPool(1)
        tasks = [pool.submit(lambda: xr.current_stream().wait_gate(gate)) for _ in range(20)]
        def all_ran():
            interrupted = isinstance(getattr(sys, "last_value", None), KeyboardInterrupt)
            assert interrupted or all(future.done() for future in futures + tasks)
        atexit.register(all_ran)
        """,
    "waiting daemons": """
        import asyncio
        stalled, result = xr.Stream(non_blocking=True), xr.empty(1 << 20, "int32")
        channel = xr.Channel(1, "int32")
        stalled.wait_gate(gate)
        stalled.fill(result, 1)
        async def awaiting():
            await stalled
        daemons(
            stalled.synchronize, result.numpy, stalled.record_event().synchronize,
            channel.consume(stalled).__enter__, lambda: asyncio.run(awaiting()),
        )
        """,
    "open capture": """
        unfinished = xr.GraphCapture()
        unfinished.begin_capture()
        unfinished.stream.launch(kernel, 1, 1, xr.zeros(1, "int32"))
        """,
}

ENDINGS = {
    **_STATES,
    "everything": "".join(map(textwrap.dedent, _STATES.values())),
    "busy daemons": """
        import itertools
        def launching():
            while True:
                graph.replay()
                xr.zeros(100, stream=stream).numpy()
        def copying():
            array = np.ones(5 << 20, "float32")
            while True:
                xr.to_device(array).numpy()
        def piping():
            for _ in xr.Pipeline(lambda x: x).map(itertools.repeat(np.ones(1000))):
                pass
        def submitting():
            pool = xr.StreamPool(1)
            while True:
                futures = [pool.submit(int) for _ in range(4)]
                stream.when_done(int).result()
                futures[0].result()
        daemons(launching, launching, copying, piping, submitting)
        for _ in range(20):
            number.item()
        """,
    "compiling daemon": """
        import time
        def compiling():
            while True:
                xr.Kernel(f"__global__ void k() {{}} // {os.urandom(8).hex()}", "k")
        daemons(compiling)
        time.sleep(0.05)
        """,
    "ctrl-c in a wait": """
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
        try:
            wait_for_signal(signal.SIGINT)
        except KeyboardInterrupt:
            pass
        """,
    "exit in a handler": f"""
        signal.signal(signal.SIGTERM, lambda *details: sys.exit({EXIT_CODE}))
        wait_for_signal(signal.SIGTERM)
        """,
    "faulthandler": """
        import faulthandler
        faulthandler.enable()
        faulthandler.dump_traceback_later(3600)
        graph.replay()
        """,
    "use in atexit": "import atexit; atexit.register(lambda: (graph.replay(), number.item()))",
}


def with_live_objects(code):
    return LIVE_OBJECTS + textwrap.dedent(code)


def script(ending):
    """Returns code, for `support.run_script`, that must exit silently with EXIT_CODE."""
    return with_live_objects(ENDINGS[ending]) + f"\nsys.exit({EXIT_CODE})"
