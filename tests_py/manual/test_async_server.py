"""The batching server example, run as a user would run it."""

import json
import os
import re
import signal
import socket
import subprocess
import sys

from support import PATIENCE, ROOT, run_python

SERVER = ROOT / "examples" / "async_server.py"


def test_concurrent_requests_share_batches(device):
    result = run_python(SERVER, device=device)
    requests, batches = map(int, re.search(r"(\d+) requests in (\d+) b", result.stdout).groups())
    assert batches < requests
    assert "every answer matches" in result.stdout
    assert result.stderr == ""


def test_bad_requests_get_errors_and_ctrl_c_stops_it(device):
    command = [sys.executable, SERVER, "--port", "0"]
    env = os.environ | {"XPURUNTIME_DEVICE": str(device)}
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as server:
        try:
            port = int(re.search(r"127\.0\.0\.1:(\d+)", server.stdout.readline())[1])
            connection = socket.create_connection(("127.0.0.1", port), PATIENCE)
            with connection, connection.makefile("rb") as replies:
                for request in (
                    b"nonsense",
                    b"[1, 2]",
                    b"{}",
                    b"\xff",
                    b"[NaN" + b",0" * 15 + b"]",
                ):
                    connection.sendall(request + b"\n")
                    assert "error" in json.loads(replies.readline())
                connection.sendall(json.dumps([0] * 16).encode() + b"\n")
                assert json.loads(replies.readline()) == {"scores": [0] * 4}
            server.send_signal(signal.SIGINT)
            assert server.wait(PATIENCE) == 0
        finally:
            server.kill()
