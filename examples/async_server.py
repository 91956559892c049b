"""A server on loopback that batches concurrent requests onto one graph.

A request is a line of JSON with 16 numbers, and its answer a line with 4 scores, or an error.

python examples/async_server.py               tries the server with 64 clients, and exits
python examples/async_server.py --port 8000   serves until Ctrl-C
"""

import argparse
import asyncio
import contextlib
import json
import signal
import time

import numpy as np

import xpuruntime as xr

FEATURES, CLASSES, MAX_BATCH = 16, 4, 32
WEIGHTS = np.random.default_rng(0).standard_normal((FEATURES, CLASSES), "float32")
SOURCE = f"""
__global__ void score(const float* x, const float* weights, float* scores) {{
    int row = blockIdx.x, column = threadIdx.x;
    float sum = 0;
    for (int i = 0; i < {FEATURES}; i++)
        sum += x[row * {FEATURES} + i] * weights[i * {CLASSES} + column];
    scores[row * {CLASSES} + column] = tanhf(sum);
}}"""


class Model:
    """Scores whatever has queued up while the last batch ran, so load sets the batch size."""

    def __init__(self) -> None:
        self.waiting: asyncio.Queue = asyncio.Queue(8 * MAX_BATCH)  # a full queue slows clients
        self.batches = 0
        self.stream = stream = xr.Stream(non_blocking=True)
        kernel, weights = xr.Kernel(SOURCE, "score"), xr.to_device(WEIGHTS, stream=stream)
        inputs = xr.zeros((MAX_BATCH, FEATURES), kind="pinned", stream=stream)
        outputs = xr.zeros((MAX_BATCH, CLASSES), kind="pinned", stream=stream)
        self.inputs, self.outputs = inputs.host_view(), outputs.host_view()
        with xr.GraphCapture(stream) as self.graph:
            x, scores = xr.empty(inputs.shape), xr.empty(outputs.shape)
            stream.copy(x, inputs)
            stream.launch(kernel, MAX_BATCH, CLASSES, x, weights, scores)
            stream.copy(outputs, scores)

    async def score(self, features: np.ndarray) -> list[float]:
        answer = asyncio.get_running_loop().create_future()
        await self.waiting.put((features, answer))
        return await answer

    async def run(self) -> None:
        while True:
            batch = [await self.waiting.get()]
            while len(batch) < MAX_BATCH and not self.waiting.empty():
                batch.append(self.waiting.get_nowait())
            self.inputs[: len(batch)] = [features for features, _ in batch]
            self.graph.replay()
            await self.stream  # the loop takes more requests meanwhile
            self.batches += 1
            for (_, answer), scores in zip(batch, self.outputs, strict=False):
                if not answer.cancelled():
                    answer.set_result(scores.tolist())

    async def handle(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        # The ValueError is for a line beyond the reader's limit of 64 KiB.
        with contextlib.closing(writer), contextlib.suppress(ConnectionError, ValueError):
            while line := await reader.readline():
                features = parse(line)
                if features is None:
                    reply = {"error": f"send a JSON list of {FEATURES} numbers, each within 1e30"}
                else:
                    reply = {"scores": await self.score(features)}
                writer.write(json.dumps(reply).encode() + b"\n")
                await writer.drain()


def parse(line: bytes) -> np.ndarray | None:
    try:
        features = np.array(json.loads(line), "float64")
    except (ValueError, TypeError, OverflowError, RecursionError):
        return None
    return features if features.shape == (FEATURES,) and (abs(features) <= 1e30).all() else None


async def client(port: int, requests: np.ndarray) -> None:
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    for features in requests:
        writer.write(json.dumps(features.tolist()).encode() + b"\n")
        scores = json.loads(await reader.readline())["scores"]
        np.testing.assert_allclose(scores, np.tanh(features @ WEIGHTS), atol=1e-4)
    writer.close()
    await writer.wait_closed()


async def try_out(model: Model, port: int) -> None:
    requests = np.random.default_rng(1).standard_normal((64, 20, FEATURES))
    start = time.perf_counter()
    await asyncio.gather(*(client(port, each) for each in requests))
    print(f"{64 * 20} requests in {model.batches} batches, {time.perf_counter() - start:.2f} s")
    print("every answer matches NumPy's")


async def main(port: int | None) -> None:
    model = Model()
    server = await asyncio.start_server(model.handle, "127.0.0.1", port or 0)
    # Python 3.10 would raise KeyboardInterrupt inside the loop's own code, which can then hang.
    interrupted = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGINT, interrupted.set)
    bound = server.sockets[0].getsockname()[1]
    print(f"listening on 127.0.0.1:{bound}, with {xr.current_device()}", flush=True)
    tasks = [asyncio.create_task(model.run())]  # it ends only with a device fault
    tasks.append(asyncio.create_task(interrupted.wait()))
    if port is None:
        tasks.append(asyncio.create_task(try_out(model, bound)))
    with contextlib.closing(server):
        await next(asyncio.as_completed(tasks))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--port", type=int, help="serve until Ctrl-C; 0 picks a free port")
    try:
        asyncio.run(main(parser.parse_args().port))
    except (OSError, OverflowError) as error:
        raise SystemExit(f"cannot listen: {error}") from None
    except KeyboardInterrupt:
        pass
