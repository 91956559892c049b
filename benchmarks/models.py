"""Training and serving unchanged models under `@graphed`, beside PyTorch's own ways.

    python benchmarks/models.py [SECTION...]

training   A step's time, memory and results, beside eager, a hand-made `torch.cuda.graph` and
           `make_graphed_callables`
ready      The time to the first fast step, beside `torch.compile(mode="reduce-overhead")`
requests   BERT on requests of random batch and length
pipeline   ResNet-50 fed by a `Pipeline`, beside a `DataLoader`
"""

import argparse
import importlib
import multiprocessing
import sys
import time

import torch
from harness import describe_machine
from torch_support import require_gpu

SECTIONS = {
    "training": ("model_training", "training"),
    "ready": ("model_training", "ready"),
    "requests": ("model_requests", "main"),
    "pipeline": ("model_pipeline", "main"),
}


def run_section(module, function):
    del sys.argv[1:]  # those name sections, and a section may have options of its own
    multiprocessing.set_start_method(None, force=True)  # a DataLoader gets its usual workers
    getattr(importlib.import_module(module), function)()


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("sections", nargs="*", metavar="SECTION", help="all by default")
    chosen = parser.parse_args().sections or list(SECTIONS)
    if unknown := set(chosen) - set(SECTIONS):
        parser.error(f"no such section: {', '.join(sorted(unknown))}")
    require_gpu()
    print(f"{describe_machine()}, PyTorch {torch.__version__}", flush=True)
    failed, context = [], multiprocessing.get_context("spawn")
    for name in chosen:
        # In a process of its own, a section leaves no setting, memory or fault to the next.
        process, start = context.Process(target=run_section, args=SECTIONS[name]), time.monotonic()
        process.start()
        process.join()
        print(f"\n{name} took {time.monotonic() - start:.0f} s", flush=True)
        if process.exitcode:
            failed.append(name)
    if failed:
        sys.exit(f"failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
