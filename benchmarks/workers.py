"""Objects in processes of their own, so that each has its own memory and fails alone."""

import contextlib
import multiprocessing
import os

from harness import report_failure

PATIENCE = 300  # seconds for one call


class Worker:
    """Makes `kind(*arguments)` in a new process, without waiting for it."""

    def __init__(self, environment, kind, *arguments):
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(
            ["torch._dynamo", "torchvision", "transformers.modeling_utils"]
        )
        self._pipe, far_end = context.Pipe()
        self._process = context.Process(target=_serve, args=(far_end, environment, kind, arguments))
        self._process.start()
        far_end.close()

    def call(self, method, *arguments):
        self.start(method, *arguments)
        return self.result()

    def start(self, method, *arguments):
        with contextlib.suppress(OSError):  # `result` says why
            self._pipe.send((method, arguments))

    def result(self):
        """Waits for the oldest call's result. The first is None, once the object is made."""
        if not self._pipe.poll(PATIENCE):
            self._process.kill()
            raise TimeoutError(f"no answer in {PATIENCE} s")
        try:
            return self._pipe.recv()
        except (EOFError, OSError):
            raise RuntimeError("its process has ended") from None

    def stop(self):
        self._pipe.close()

    def join(self):
        self._process.join(1)
        self._process.kill()


@contextlib.contextmanager
def started(recipes, environment=dict):
    """Makes a Worker of each {name: (kind, *arguments)} at once, and gives those that succeed.

    `environment()` gives the variables to add for each.
    """
    workers = {}
    try:
        for name, recipe in recipes.items():
            workers[name] = Worker(os.environ | environment(), *recipe)
        yield {name: workers[name] for name in _results(workers)}
    finally:
        for end in (Worker.stop, Worker.join):
            for worker in workers.values():
                end(worker)


def together(workers, method, *arguments):
    """Calls all the workers at once, and returns the results of those that succeed."""
    for worker in workers.values():
        worker.start(method, *arguments)
    return _results(workers)


def in_turn(workers, method, *arguments):
    """The same, with each alone on the machine."""
    results = {}
    for name, worker in workers.items():
        results |= together({name: worker}, method, *arguments)
    return results


def _results(workers):
    results = {}
    for name, worker in workers.items():
        try:
            results[name] = worker.result()
        except (RuntimeError, TimeoutError) as error:
            report_failure(str(name), error)
    return results


def _serve(pipe, environment, kind, arguments):
    os.environ.update(environment)
    served = kind(*arguments)
    with contextlib.suppress(EOFError, BrokenPipeError):
        pipe.send(None)
        while True:
            method, arguments = pipe.recv()
            pipe.send(getattr(served, method)(*arguments))
