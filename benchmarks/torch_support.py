"""What the benchmarks of whole models share: PyTorch's own graph, training, memory and bits."""

import hashlib
import sys
from unittest import mock

import torch

import xpuruntime as xr

MIB = 1 << 20


def require_gpu():
    if not (xr.cuda_available() and torch.cuda.is_available()):
        sys.exit("this benchmark needs a GPU")


def eager_kernels():
    """Hides a capture from Transformers, which would add a mask and take slower attention."""
    return mock.patch("torch.cuda.is_current_stream_capturing", lambda: False)


def bare_graph(fn, *inputs):
    """Captures `fn` by hand, and returns the graph and its result.

    One stream both warms up and captures, since cuBLAS takes a workspace for each.
    """
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):
            fn(*inputs)
    with eager_kernels(), torch.cuda.graph(graph, stream=stream):
        result = fn(*inputs)
    return graph, result


class Trainer:
    """A model with a fused AdamW, which can go back to where it began."""

    def __init__(self, model):
        self.model = model.train()
        self.optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True, capturable=True)
        self._initial = {name: value.cpu().clone() for name, value in model.state_dict().items()}

    def step_with(self, forward, loss_of, *, autocast_cache=True):
        """Returns a step in mixed precision, which takes the inputs and the labels."""
        optimizer = self.optimizer

        def step(inputs, labels):
            optimizer.zero_grad()
            with torch.autocast("cuda", torch.bfloat16, cache_enabled=autocast_cache):
                loss = loss_of(forward(inputs), labels)
            loss.backward()
            optimizer.step()
            return loss.detach()

        return step

    def rewind(self):
        """Undoes every step, in place, so that graphs stay valid."""
        self.model.load_state_dict(self._initial)
        for state in self.optimizer.state.values():
            for tensor in state.values():
                tensor.zero_()
        torch.manual_seed(1)


def peak_bytes():
    """The most that PyTorch's pool has reserved, plus the most that ours has."""
    return torch.cuda.max_memory_reserved() + xr.current_device().memory.stats().peak_reserved


def digest(tensors):
    """Stands for the bits of some tensors, which must be finite for that to mean much."""
    hashed = hashlib.sha256()
    for tensor in tensors:
        assert tensor.isfinite().all(), "a result is not finite"
        hashed.update(tensor.detach().flatten().cpu().view(torch.uint8).numpy())
    return hashed.hexdigest()


def explain_unless_replayed(name, executor, calls):
    """Says why, unless a graph served all but the first few of so many calls."""
    if executor.replay_count < calls - 5:
        count = executor.replay_count
        print(f"{name} replayed {count} of {calls} calls:\n{executor.explain()}", flush=True)
