"""The training sections of models.py: a small BERT and ResNet-18, in mixed precision.

Each contender has a process of its own, so that its peak memory and its caches are its alone.
"""

import functools
import os
import tempfile
import time

import torch
import workers
from harness import at_least, at_most, interleaved, print_table, print_targets, ratio
from torch_support import (
    MIB,
    Trainer,
    bare_graph,
    digest,
    eager_kernels,
    explain_unless_replayed,
    peak_bytes,
)

import xpuruntime as xr

EAGER, BY_HAND, CALLABLES = "eager", "torch.cuda.graph", "make_graphed_callables"
STEP, MODULE, COMPILED = "graphed step", "graphed module", "reduce-overhead"
STEPS, BATCHES, CLASSES = 50, 4, 10


class Logits(torch.nn.Module):
    """Returns a plain tensor, as `make_graphed_callables` needs."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, ids):
        return self.model(ids).logits


def bert():
    from transformers import BertConfig, BertForSequenceClassification

    sizes = {"hidden_size": 256, "intermediate_size": 1024, "num_attention_heads": 4}
    config = BertConfig(num_hidden_layers=4, num_labels=CLASSES, **sizes)
    ids = [torch.randint(config.vocab_size, (8, 128)) for _ in range(BATCHES)]
    return Logits(BertForSequenceClassification(config)), ids


def resnet():
    from torchvision.models import resnet18

    return resnet18(num_classes=CLASSES), [torch.randn(16, 3, 224, 224) for _ in range(BATCHES)]


MODELS = {"BERT": bert, "ResNet-18": resnet}


class Contender:
    """One way to train one model."""

    def __init__(self, model, way):
        self.model, self.way = model, way
        self._build()

    def _build(self):
        torch.manual_seed(0)
        with torch.device("cuda"):
            model, inputs = MODELS[self.model]()
            self.batches = [(each, torch.randint(CLASSES, (len(each),))) for each in inputs]
        self.trainer, self.executor, self.calls = Trainer(model), None, 0

    def _step_with(self, forward, **options):
        return self.trainer.step_with(forward, torch.nn.functional.cross_entropy, **options)

    def _wrap(self):
        """Returns the contender's step. PyTorch's graphs need the autocast cache off."""
        model = self.trainer.model
        if self.way == STEP:
            self.executor = xr.graphed(self._step_with(model))
            return self.executor
        if self.way == MODULE:
            self.executor = xr.graphed(model)
            return self._step_with(self.executor)
        if self.way == COMPILED:
            return self._step_with(torch.compile(model, mode="reduce-overhead"))
        if self.way == CALLABLES:
            with eager_kernels(), torch.autocast("cuda", torch.bfloat16, cache_enabled=False):
                graphed = torch.cuda.make_graphed_callables(model, (self.batches[0][0].clone(),))
            return self._step_with(graphed, autocast_cache=False)
        if self.way == BY_HAND:
            inputs, labels = (tensor.clone() for tensor in self.batches[0])
            graph, loss = bare_graph(self._step_with(model, autocast_cache=False), inputs, labels)

            def replay(new_inputs, new_labels):
                inputs.copy_(new_inputs)
                labels.copy_(new_labels)
                graph.replay()
                return loss

            return replay
        return self._step_with(model)

    def _advance(self):
        self.calls += 1
        return self.step(*self.batches[self.calls % BATCHES])

    def _explain(self):
        if self.executor is not None:
            explain_unless_replayed(f"{self.model}, {self.way}", self.executor, self.calls)

    def start(self):
        self.step = self._wrap()
        self._advance().item()

    def settle(self):
        """Goes on until every choice of graph is made. Returns the peak memory up to then."""
        for _ in range(40):
            self._advance().item()
        self._explain()
        return peak_bytes()

    def seconds_a_step(self, waits, steps=10):
        self._advance().item()  # the GPU was another process's
        start = time.perf_counter()
        for _ in range(steps):
            loss = self._advance()
            if waits:
                loss.item()
        torch.cuda.synchronize()
        return (time.perf_counter() - start) / steps

    def train_deterministically(self):
        """Starts afresh. Returns the losses, a digest of the weights and the replays."""
        torch.use_deterministic_algorithms(True)
        self._build()
        self.step = self._wrap()
        self.trainer.rewind()  # a peer's warm-up has trained the model
        losses = [self._advance().item() for _ in range(STEPS)]
        self._explain()
        weights = digest(self.trainer.model.state_dict().values())
        return losses, weights, getattr(self.executor, "replay_count", None)

    def get_ready(self):
        """Returns the seconds of a first eager step, and from there to the end of a first replay.

        `torch.compile` warms up in its first step, records in its second and replays in its third.
        """
        start = time.perf_counter()
        self._step_with(self.trainer.model)(*self.batches[0]).item()
        loaded = time.perf_counter()
        self.start()
        while self.calls < 3 if self.executor is None else not self.executor.replay_count:
            assert self.calls < 10, f"it does not replay:\n{self.executor.explain()}"
            self._advance().item()
        return loaded - start, time.perf_counter() - loaded


def step_times(contenders, waits):
    samplers = {
        name: functools.partial(worker.call, "seconds_a_step", waits)
        for name, worker in contenders.items()
    }
    return interleaved(samplers, rounds=7, warmup=0)


def scaled(figure, unit):
    return None if figure is None else figure / unit


def training():
    # cuBLAS is deterministic only with a fixed workspace. This is its default size on an H100.
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    ways = (EAGER, BY_HAND, STEP, CALLABLES, MODULE)
    recipes = {(model, way): (Contender, model, way) for model in MODELS for way in ways}
    with workers.started(recipes) as contenders:
        workers.together(contenders, "start")
        peaks = workers.in_turn(contenders, "settle")
        queued, waited = step_times(contenders, False), step_times(contenders, True)
        print_table(
            "A training step",
            ("", "ms, back to back", "ms, reading each loss", "peak MiB reserved"),
            (
                (
                    ", ".join(name),
                    scaled(queued.get(name), 1e-3),
                    scaled(waited.get(name), 1e-3),
                    scaled(peaks.get(name), MIB),
                )
                for name in recipes
            ),
        )
        targets = [
            (
                f"{model}: {ours} over {peer}, {what}",
                ratio(figures.get((model, ours)), figures.get((model, peer))),
                at_most(bound),
            )
            for model in MODELS
            for ours, peer, what, figures, bound in (
                (STEP, BY_HAND, "back to back", queued, 1.05),
                (STEP, BY_HAND, "reading each loss", waited, 1.05),
                (MODULE, CALLABLES, "back to back", queued, 1),
                (MODULE, CALLABLES, "reading each loss", waited, 1),
                (STEP, BY_HAND, "peak memory", peaks, 1.2),
                (MODULE, BY_HAND, "peak memory", peaks, 1.2),
            )
        ]
        print_targets("Targets for training", targets)
        compare_with_eager(workers.together(contenders, "train_deterministically"))


def compare_with_eager(runs):
    rows = []
    for (model, way), (losses, weights, replays) in runs.items():
        row = [f"{model}, {way}", f"{losses[0]:.4f}", f"{losses[-1]:.4f}", None, None, replays]
        if way != EAGER and (model, EAGER) in runs:
            eager_losses, eager_weights, _ = runs[model, EAGER]
            row[3] = f"{sum(a == b for a, b in zip(losses, eager_losses, strict=True))} of {STEPS}"
            row[4] = "the same" if weights == eager_weights else "DIFFERENT"
        rows.append(row)
    header = ("", "first loss", "last loss", "losses equal to eager's", "weights", "replays")
    print_table(f"{STEPS} steps with deterministic algorithms", header, rows)


def empty_caches(folder):
    names = ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "XPURUNTIME_CACHE_DIR")
    return {name: tempfile.mkdtemp(dir=folder) for name in names}


def ready():
    """Times one model only, since compiling is slow."""
    recipes = {way: (Contender, "BERT", way) for way in (STEP, MODULE, COMPILED)}
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder,
        workers.started(recipes, functools.partial(empty_caches, folder)) as contenders,
    ):
        seconds = workers.in_turn(contenders, "get_ready")
        peaks = workers.in_turn(contenders, "settle")
        steps = step_times(contenders, False)
    print_table(
        "Getting BERT ready to train, with empty compile caches",
        ("", "first eager step, s", "then to the first fast step, s", "ms a step", "peak MiB"),
        (
            (way, *seconds[way], scaled(steps.get(way), 1e-3), scaled(peaks.get(way), MIB))
            for way in seconds
        ),
    )
    waits = {way: taken for way, (_, taken) in seconds.items()}
    print_targets(
        "Targets for the time to the first fast step",
        (
            (f"{COMPILED} over {way}", ratio(waits.get(COMPILED), waits.get(way)), at_least(20))
            for way in (STEP, MODULE)
        ),
    )
