"""Nine unchanged models under `xr.graphed`, beside the replay of a bare PyTorch graph.

    python benchmarks/model_branches.py [MODEL...]

Ours is a whole call with default options, checks and copies. The bare graph copies nothing.
Each is timed to the end of a wait for the device. Inference is in half precision, at batch 1.
The models are set up at once, in a process each, and then timed one at a time.
"""

import argparse
import functools
import gc
import statistics
from dataclasses import dataclass

import torch
import workers
from harness import (
    at_least,
    at_most,
    describe_machine,
    interleaved,
    print_table,
    print_targets,
    wall_clock,
)
from torch_support import MIB, Trainer, bare_graph, digest, explain_unless_replayed, require_gpu

import xpuruntime as xr

SETTLING_CALLS = 40
GAINS = {"nasnetalarge": 1.8, "hrnet_w18": 1.8, "inception_v3": 1.3}
NO_GAIN = 1.02


@dataclass
class Work:
    fn: object
    args: tuple
    kwargs: dict
    trainer: Trainer | None = None

    def through(self, fn):
        return functools.partial(fn, *self.args, **self.kwargs)

    def bits_of(self, call):
        """A digest of the call's first result and, for training, of the weights after it."""
        if self.trainer:
            self.trainer.rewind()
            return digest([call(), *self.trainer.model.state_dict().values()])
        result = call()
        return digest([result if isinstance(result, torch.Tensor) else result[0]])


def inference(model, *args, **kwargs):
    torch.set_grad_enabled(False)
    return Work(model.half().eval(), args, kwargs)


def vision(name, side=224):
    import timm

    model = timm.create_model(name).half()
    # Random weights overflow in half precision, unless batch norm has seen their statistics.
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
    with torch.no_grad():
        model(images := torch.randn(1, 3, side, side, dtype=torch.half))
    return inference(model, images)


def tokens(*shape):
    return torch.randint(1000, shape)


def llama():
    from transformers import LlamaConfig, LlamaForCausalLM

    config = LlamaConfig(
        vocab_size=49152,
        hidden_size=576,
        intermediate_size=1536,
        num_hidden_layers=30,
        num_attention_heads=9,
        num_key_value_heads=3,
    )
    # With a finished mask the model reads nothing back, which a bare graph could not.
    mask = torch.zeros(1, 1, 1, 1, dtype=torch.half)
    options = {"position_ids": tokens(1, 1), "attention_mask": mask, "use_cache": False}
    return inference(LlamaForCausalLM(config), tokens(1, 1), **options)


def t5():
    from transformers import T5Config, T5Model

    options = {"decoder_input_ids": tokens(1, 32), "use_cache": False}
    return inference(T5Model(T5Config()), tokens(1, 128), **options)


def bert():
    from transformers import BertConfig, BertModel

    return inference(BertModel(BertConfig()), tokens(1, 128))


def bert_training():
    from transformers import BertConfig, BertModel

    def loss_of(output, target):
        return torch.nn.functional.mse_loss(output.last_hidden_state, target)

    trainer = Trainer(BertModel(BertConfig(num_hidden_layers=6), add_pooling_layer=False))
    step = trainer.step_with(trainer.model, loss_of, autocast_cache=False)
    return Work(step, (tokens(8, 128), torch.randn(8, 128, 768)), {}, trainer)


MODELS = {
    "nasnetalarge": functools.partial(vision, "nasnetalarge"),
    "hrnet_w18": functools.partial(vision, "hrnet_w18"),
    "inception_v3": functools.partial(vision, "inception_v3", 299),
    "llama": llama,
    "bert_training": bert_training,
    "t5": t5,
    "resnet50": functools.partial(vision, "resnet50"),
    "bert": bert,
    "densenet121": functools.partial(vision, "densenet121"),
}


def held_bytes():
    """What PyTorch's pool and ours reserve, once PyTorch has given back what it only caches."""
    gc.collect()
    torch.cuda.synchronize()
    torch.cuda.empty_cache()
    return torch.cuda.memory_reserved() + xr.current_device().memory.stats().reserved


@dataclass
class Figures:
    """Times are in microseconds, and memory in MiB."""

    eager: float
    bare: float
    graphed: float
    model_memory: float
    bare_memory: float
    graphed_memory: float
    bits: str

    @property
    def gain(self):
        return self.bare / self.graphed


class Comparison:
    def __init__(self, name):
        torch.manual_seed(0)
        with torch.device("cuda"):
            self.name, self.work = name, MODELS[name]()
        self.eager = self.work.through(self.work.fn)
        self.expected = {self.work.bits_of(self.eager) for _ in range(2)}
        self.model_bytes = self._held_without_gradients()
        self.graph, self.result = bare_graph(self.eager)
        self.bare_bytes = self._held_without_gradients() - self.model_bytes
        self.executor = xr.graphed(self.work.fn)
        self.graphed = self.work.through(self.executor)
        # Replays wait for `measure`, since the executor times them to choose among its graphs.
        self.graphed()
        torch.cuda.synchronize()

    def _held_without_gradients(self):
        if self.work.trainer:
            self.work.trainer.optimizer.zero_grad()
        return held_bytes()

    def _replay(self):
        self.graph.replay()
        return self.result

    def _compare_bits(self):
        if len(self.expected) > 1:
            return "eager's vary"
        calls = {"OURS": self.graphed, "the bare graph's": self._replay}
        unlike = [name for name in calls if self.work.bits_of(calls[name]) not in self.expected]
        return f"{' and '.join(unlike)} differ" if unlike else "the same"

    def measure(self, explains):
        wait = torch.cuda.synchronize
        bare, graphed = wall_clock(self.graph.replay, wait), wall_clock(self.graphed, wait)
        for _ in range(SETTLING_CALLS):
            graphed()
        if explains:
            print(f"{self.name}:\n{self.executor.explain()}", flush=True)
        else:
            explain_unless_replayed(self.name, self.executor, SETTLING_CALLS)
        graphed_bytes = held_bytes() - self.model_bytes - self.bare_bytes
        # Each sample follows an untimed one, so that none starts with the other's caches.
        samplers = {"bare": lambda: (bare(), bare())[1], "ours": lambda: (graphed(), graphed())[1]}
        seconds = interleaved(samplers, rounds=31)
        bits = self._compare_bits()
        eager = statistics.median(wall_clock(self.eager, wait)() for _ in range(5))
        times = (each * 1e6 for each in (eager, seconds["bare"], seconds["ours"]))
        memory = (each / MIB for each in (self.model_bytes, self.bare_bytes, graphed_bytes))
        return Figures(*times, *memory, bits)


def report(results):
    print_table(
        "One call and a wait, microseconds",
        ("", "eager", "bare graph", "xr.graphed", "gain", "bits, against eager's"),
        ((name, f.eager, f.bare, f.graphed, f.gain, f.bits) for name, f in results.items()),
    )
    whole, alone = {}, {}
    for name, f in results.items():
        whole[name] = (f.model_memory + f.graphed_memory) / (f.model_memory + f.bare_memory)
        alone[name] = f.graphed_memory / f.bare_memory
    print_table(
        "MiB reserved",
        ("", "the model", "a bare graph adds", "xr.graphed adds", "ratio", "ratio with the model"),
        (
            (name, f.model_memory, f.bare_memory, f.graphed_memory, alone[name], whole[name])
            for name, f in results.items()
        ),
    )
    gains = {name: f.gain for name, f in results.items()}
    mean = statistics.geometric_mean(gains.values()) if len(gains) == len(MODELS) else None
    print_targets(
        f"Targets on {describe_machine()}, PyTorch {torch.__version__}",
        [
            *((f"{name}: gain", gains.get(name), at_least(gain)) for name, gain in GAINS.items()),
            ("geometric mean of the nine gains", mean, at_least(1.25)),
            *(
                (f"{name}, with no gain: µs more", f.graphed - f.bare, at_most(35))
                for name, f in results.items()
                if f.gain < NO_GAIN
            ),
            ("worst ratio of memory", max(alone.values(), default=None), at_most(1.5)),
            ("… with the model", max(whole.values(), default=None), at_most(1.5)),
        ],
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="*", metavar="MODEL", help=f"of {', '.join(MODELS)} (all)")
    parser.add_argument("--explain", action="store_true", help="print each model's explain()")
    options = parser.parse_args()
    if unknown := set(options.models) - set(MODELS):
        parser.error(f"no such model: {', '.join(sorted(unknown))}")
    require_gpu()
    with workers.started({name: (Comparison, name) for name in options.models or MODELS}) as models:
        report(workers.in_turn(models, "measure", options.explain))


if __name__ == "__main__":
    main()
