"""Another process that runs the code it is sent. It needs only the installed package."""

import os
import socket
import subprocess
import sys
import textwrap
from multiprocessing.connection import Connection

import numpy as np

import xpuruntime as xr

PATIENCE = 120


class Peer:
    """`peer.run(code, **values)` runs code there, where `np`, `xr` and earlier names are known."""

    def __init__(self, device, env=None):
        ours, theirs = socket.socketpair()
        variables = {**os.environ, "XPURUNTIME_DEVICE": str(device), **(env or {})}
        variables.pop("CUDA_DEVICE_MAX_CONNECTIONS", None)  # more queues make it slow to start
        with theirs:
            command = [sys.executable, __file__, str(theirs.fileno())]
            self.process = subprocess.Popen(command, env=variables, pass_fds=[theirs.fileno()])
        self.connection = Connection(ours.detach())

    def run(self, code, **values):
        """Returns the value of an expression or None, or raises what the code raised."""
        self.connection.send((textwrap.dedent(code), values))
        if not self.connection.poll(PATIENCE):
            raise TimeoutError(f"the peer does not answer: {code}")
        result, error = self.connection.recv()
        if error is not None:
            raise error
        return result

    def finish(self):
        """Lets it end normally, and returns its exit code."""
        self.connection.close()
        return self.process.wait(PATIENCE)

    def kill(self):
        self.process.kill()
        self.finish()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.kill()


def evaluate(code, names):
    try:
        compiled = compile(code, "<sent>", "eval")
    except SyntaxError:
        compiled = compile(code, "<sent>", "exec")
    try:
        return eval(compiled, names), None
    except Exception as error:
        return None, error.with_traceback(None)


def serve(connection, names):
    while True:
        try:
            code, values = connection.recv()
        except EOFError:
            return
        names.update(values)
        connection.send(evaluate(code, names))


if __name__ == "__main__":
    NAMES = {"np": np, "xr": xr}  # they last until exit, as a script's do
    serve(Connection(int(sys.argv[1])), NAMES)
