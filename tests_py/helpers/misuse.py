"""A state machine that calls the whole public API, in any order and with any arguments.

Every call must return, or raise one of the documented errors. The runtime must go on working, and
all memory must go back. The suite runs one seed; for more:
python tests_py/helpers/misuse.py --examples 500
"""

import argparse
import asyncio
import collections
import contextlib
import contextvars
import faulthandler
import gc
import inspect
import logging
import operator
import os
import pickle
import random
import sys
import tempfile
import threading
import time
import traceback
import warnings

import hypothesis
import misuse_values
import support
from hypothesis import stateful
from hypothesis import strategies as st
from hypothesis.errors import HypothesisException

import xpuruntime as xr
from xpuruntime._interrupts import Block

# BufferError is DLPack's, OSError a bad path's or a timeout's, and ImportError a missing extra's.
ALLOWED = (xr.XpuRuntimeError, TypeError, ValueError, OverflowError, LookupError)
ALLOWED += (BufferError, OSError, ImportError, RecursionError)  # the last for a list in itself

PROTOCOLS = ["__call__", "__getitem__", "__len__", "__dlpack__", "__cuda_stream__"]
PROTOCOLS += ["__cuda_array_interface__"]
BRIEFLY = 0.04  # seconds
KINDS = ("device", "pinned", "managed")

# These take an address on trust, replace another library's allocator for good, or may never end.
TRUSTING = {"from_external", "use_allocator", "while_"}


def is_plain_data(kind):
    return issubclass(kind, (Exception, tuple, xr.GraphState))


def list_targets():
    """Returns (owner, name) for each public function, class, method and property."""
    targets = []
    for module in (xr, xr.interop):
        for name in module.__all__:
            member = getattr(module, name)
            if callable(member) and not (isinstance(member, type) and is_plain_data(member)):
                targets.append((module, name))
    for kind in [getattr(*target) for target in targets]:
        if isinstance(kind, type):
            names = [name for name in dir(kind) if not name.startswith("_") or name in PROTOCOLS]
            targets += [(kind, name) for name in names]
    return [target for target in targets if target[1] not in TRUSTING]


TARGETS = {f"{owner.__name__}.{name}": (owner, name) for owner, name in list_targets()}
history = collections.deque(maxlen=40)
outcomes = collections.defaultdict(collections.Counter)


def starting_objects():
    module = xr.Module(misuse_values.SOURCE, "guarded")
    objects = [module, module["guarded"], xr.Param(1), xr.GraphPool(), xr.StreamManager()]
    if xr.current_device().compute_capability >= (9, 0):
        objects.append(xr.TensorMap(xr.zeros(4), 4))
    objects += [xr.StreamConfig(), xr.graphed(misuse_values.work), xr.Gate(), xr.TaskGraph()]
    objects.append(objects[-1].add(misuse_values.work))
    with xr.profile() as profile:
        objects += [profile, xr.Pipeline(misuse_values.work), xr.StreamPool(1, max_size=2)]
    for device in (xr.current_device(), xr.current_device(), xr.Device("cpu:1")):
        with device, xr.Stream(non_blocking=True) as stream:
            objects += [device, device.memory, stream, xr.Event(True), xr.Channel(4, "int32")]
            objects += [xr.zeros(4, "int32", kind=kind) for kind in ("device", *KINDS)]
            objects += [stream.record_event(xr.Event(True)) for _ in range(3)]
            shared = xr.zeros(4, "int32"), xr.Event(interprocess=True)
            objects += [*shared, *(each.ipc_handle() for each in shared)]
            objects += [xr.zeros(4, "int32"), xr.zeros(1, "int32")]
            with xr.GraphCapture(stream) as graph:
                stream.fill(objects[-1], 0)
                stream.copy(objects[-2], xr.zeros(4, "int32"))
            objects += [graph, xr.GraphCapture(stream)]
    return objects


def allocated():
    devices = xr.current_device(), xr.Device("cpu:1")
    return [device.memory.stats(kind).allocated for device in devices for kind in KINDS]


class Misuse(stateful.RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.context, self.blocks, self.rng = contextvars.copy_context(), [], random.Random(0)
        self.witness = xr.to_device([1, 2, 3], stream=xr.Stream(non_blocking=True))
        self.objects = starting_objects()

    @stateful.initialize(seed=st.integers(0, 1 << 32))
    def start(self, seed):
        self.rng.seed(seed)
        for label in sorted(TARGETS.keys() - outcomes.keys()):
            self.call(label, self.random(seed))

    def random(self, seed):
        """Hypothesis likes to repeat small seeds, which should not repeat the calls."""
        self.rng.seed(f"{seed} {self.rng.random()}")
        return random.Random(self.rng.random())

    def pick(self, rng, kind=object):
        found = [each for each in self.objects if isinstance(each, kind)]
        if kind in (xr.Stream, xr.GraphCapture) and rng.random() < 0.5:
            found = [each for each in found if "capturing" in repr(each)] or found
        return rng.choice(found or [None])

    def attempt(self, label, call, *args, **kwargs):
        """Makes a call, and keeps its result for later ones."""
        history.append(f"{label} {args!r:.300} {kwargs!r:.300}")
        faulthandler.dump_traceback_later(support.PATIENCE, exit=True)
        # Only the machine could open a gate, and it may be waiting.
        returned = threading.Event()
        opener = threading.Thread(target=self.open_gates_until, args=(returned,))
        opener.start()
        try:
            own = threading.current_thread() is threading.main_thread()
            result = (self.context if own else contextvars.Context()).run(call, *args, **kwargs)
        except ALLOWED as error:
            if "internal error" in str(error) or isinstance(error, xr.CudaError) or not str(error):
                raise
            outcomes[label]["refused"] += 1
            return False
        finally:
            returned.set()
            opener.join()
        outcomes[label]["accepted"] += 1
        if isinstance(result, xr.IPCHandle) and kwargs.get("keep"):
            xr.from_ipc(result)  # until then it holds the memory
        is_ours = type(result).__module__.startswith("xpuruntime")
        if is_ours or hasattr(result, "__enter__") or hasattr(result, "send"):
            self.objects.append(result)
        return True

    def open_gates_until(self, returned):
        while not returned.wait(BRIEFLY / 2):  # again and again, as other threads may close more
            self.open_gates()

    def open_gates(self):
        for each in list(self.objects):
            if isinstance(each, xr.Gate):
                each.open()

    def arguments(self, rng, call, name):
        """Returns suitable arguments, of which none, one or all are then replaced."""

        def value(parameter):
            if rng.random() < absurdity:
                return rng.choice([*misuse_values.absurd_values(), self.pick(rng), self.pick(rng)])
            return misuse_values.suitable(parameter, rng, lambda kind: self.pick(rng, kind))

        absurdity, args, kwargs = rng.choice([0, 0, 0.3, 0.3, 1]), [], {}
        for p in inspect.signature(call).parameters.values():
            if p.name == "timeout":  # None would be a fair wait without end
                kwargs[p.name] = rng.choice([0, *[BRIEFLY] * 5, -1, "x"])
            elif p.name == "repeats" or p.name == "warmup":
                kwargs[p.name] = rng.choice([1, 2, 2, 0, -1, "x"])
            elif p.kind == p.VAR_POSITIONAL:
                names = {"launch": ["buffer", "n"]}.get(name, [p.name.replace("args", "buffer")])
                args += map(value, names)
            elif p.default is p.empty and p.kind != p.VAR_KEYWORD:
                args.append(value(p.name))
            elif p.kind in (p.KEYWORD_ONLY, p.POSITIONAL_OR_KEYWORD) and rng.random() < 0.5:
                kwargs[p.name] = value(p.name)
        if name == "__dlpack__" and isinstance(kwargs.get("stream"), int):
            kwargs["stream"] = rng.choice([-2, -1, 0, 1, 2])  # any other is an address
        return args, kwargs

    @stateful.rule(seed=st.integers(0, 1 << 32))
    def call_some(self, seed):
        rng = self.random(seed)
        for label in rng.sample(sorted(TARGETS), rng.choice([4, 8, 32])):
            self.call(label, rng)

    def call(self, label, rng):
        owner, name = TARGETS[label]
        subject = self.pick(rng, owner) if isinstance(owner, type) else owner
        if subject is None:
            return
        if callable(getattr(owner, name)):
            args, kwargs = self.arguments(rng, getattr(subject, name), name)
            self.attempt(label, getattr(subject, name), *args, **kwargs)
        elif name in ("limit", "value") and rng.random() < 0.5:
            value = rng.choice([1 << 26, *misuse_values.absurd_values()])
            self.attempt(label, setattr, subject, name, value)
        else:
            self.attempt(label, lambda: getattr(subject, name, None))

    @stateful.rule(seed=st.integers(0, 1 << 32))
    def queue_work(self, seed):
        """Deepens the states that calls at random would seldom reach, such as a full capture."""
        rng = self.random(seed)
        for _ in range(4):
            name = rng.choice(["launch", "fill", "copy", "record_event", "wait_event", "wait_gate"])
            self.call(rng.choice([f"Stream.{name}", "xpuruntime.zeros"]), rng)
        self.call(f"GraphCapture.{rng.choice(['begin_capture', 'end_capture', 'replay'])}", rng)

    @stateful.rule(seed=st.integers(0, 1 << 32))
    def enter_a_block(self, seed):
        rng = self.random(seed)
        blocks = [each for each in self.objects if hasattr(each, "__enter__")]
        block = rng.choice(blocks[-5:] + blocks or [contextlib.nullcontext()])
        if isinstance(block, (contextlib.ContextDecorator, Block)):
            self.objects = [each for each in self.objects if each is not block]  # good only once
        if self.attempt("with", lambda _: block.__enter__(), block):
            self.blocks.append(block)

    @stateful.rule(place=st.integers(0, 3), failing=st.booleans())
    def leave_a_block(self, place, failing):
        if not self.blocks:  # no precondition, because timing can decide it
            return
        block, error = self.blocks.pop(-1 - place % len(self.blocks)), ValueError("mine")
        details = (ValueError, error, None) if failing else (None, None, None)
        self.attempt("end of with", lambda _: block.__exit__(*details), block)

    @stateful.rule(seed=st.integers(0, 1 << 32))
    def use_a_protocol(self, seed):
        async def awaiting(awaitable):
            with contextlib.suppress(asyncio.TimeoutError, StopAsyncIteration):
                await asyncio.wait_for(awaitable, BRIEFLY)

        rng = self.random(seed)
        subject = rng.choice(self.objects[-5:] + self.objects[::4] or [None])
        self.context.run(repr, subject)
        for label, use in {
            "pickle": lambda x: pickle.loads(pickle.dumps(x)) if is_handle(x) else None,
            "next": lambda x: next(iter(x), None),
            "await": lambda x: asyncio.run(awaiting(x)),
            "truth": operator.truth,
        }.items():
            if label != "await" or isinstance(subject, (xr.Stream, xr.Event)):
                self.attempt(label, use, subject)

    @stateful.rule(seed=st.integers(0, 1 << 32))
    def call_from_several_threads(self, seed):
        def call_some(rng):
            for label in rng.sample(sorted(TARGETS), 12):
                self.call(label, rng)

        threads = [support.start_thread(call_some, self.random(seed)) for _ in range(3)]
        for thread in threads:
            thread.result()

    @stateful.rule()
    def end_every_capture(self):
        """Most calls are refused in a capture, so it must not last for the whole run."""
        for each in self.objects:
            if isinstance(each, xr.GraphCapture) and "capturing" in repr(each):
                self.attempt("GraphCapture.reset", each.reset)

    @stateful.rule(seed=st.integers(0, 1 << 32))
    def drop(self, seed):
        if self.objects:
            self.context.run(self.objects.pop, seed % len(self.objects))

    def teardown(self):
        error = sys.exc_info()[1]
        try:
            if isinstance(error, Exception) and not isinstance(error, HypothesisException):
                raise error
            self.release_everything()
        except Exception:
            # Hypothesis would run the steps again, but the runtime is no longer as they found it.
            print("the last calls:", *history, sep="\n  ", flush=True)
            traceback.print_exc()
            os._exit(1)

    def release_everything(self):
        self.open_gates()
        while self.blocks:
            self.leave_a_block(0, failing=True)
        for each in self.objects:
            if isinstance(each, xr.GraphCapture):
                self.context.run(each.close)
        each = self.objects = self.context = None
        for device in (xr.current_device(), xr.Device("cpu:1")):
            device.memory.limit = None
            device.synchronize()
        assert self.witness.numpy().tolist() == [1, 2, 3]
        self.witness, deadline = None, time.monotonic() + support.PATIENCE / 6
        while any(allocated()) and time.monotonic() < deadline:
            gc.collect()
            time.sleep(0.002)  # some is released on other threads
        assert not any(allocated()), f"bytes leaked: {allocated()}"


def is_handle(value):
    return isinstance(value, (xr.Buffer, xr.Kernel, xr.Module, xr.Stream, xr.Event, xr.Device))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=random.getrandbits(32))
    parser.add_argument("--examples", type=int, default=100)
    options = parser.parse_args()
    print("seed", options.seed, flush=True)
    faulthandler.enable()
    warnings.simplefilter("ignore")
    logging.getLogger("xpuruntime").addHandler(logging.NullHandler())  # callbacks fail on purpose
    os.environ["TQDM_DISABLE"] = "1"
    settings = hypothesis.settings(
        max_examples=options.examples,
        stateful_step_count=60,
        deadline=None,
        database=None,
        phases=[hypothesis.Phase.generate],
        suppress_health_check=list(hypothesis.HealthCheck),
        report_multiple_bugs=False,
    )
    starting_objects()
    gc.collect()
    gc.freeze()  # so that later collections are quick
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        machine = hypothesis.seed(options.seed)(Misuse)
        stateful.run_state_machine_as_test(machine, settings=settings)
    faulthandler.cancel_dump_traceback_later()
    print(sum(count.total() for count in outcomes.values()), "calls of", len(TARGETS), "members")
    print("never called:", *sorted(TARGETS.keys() - outcomes.keys()))
    print("never accepted:", *sorted(name for name in outcomes if not outcomes[name]["accepted"]))


if __name__ == "__main__":
    sys.exit(main())
