"""The pairs of faulty_kernels.cu, and how each is launched."""

import ast
import dataclasses
import functools
import pathlib
import re

import numpy as np

import xpuruntime as xr

PATH = pathlib.Path(__file__).with_suffix(".cu")


@dataclasses.dataclass
class Pair:
    name: str
    kind: str
    lines: set[int] = dataclasses.field(default_factory=set)
    grid: int = 1
    block: int = 64
    n: int = 64
    shared_mem: int = 0
    cooperative: bool = False
    setup: str = ""
    hangs: bool = False  # the faulty one may never end on a GPU

    def kernel_name(self, faulty):
        return f"{self.name}<{str(faulty).lower()}>"

    def launch(self, faulty):
        stream, n = xr.current_stream(), self.n
        values = np.arange(1, n + 1, dtype="float32")
        out, source, counts = xr.zeros(n, "float32"), xr.to_device(values), xr.zeros(n, "int32")
        options = {"shared_mem": self.shared_mem, "cooperative": self.cooperative}
        written = n - faulty
        if self.setup == "view":
            out = out[: n // 2]
        elif self.setup == "null":
            counts = None
        elif self.setup == "empty_out":
            out = xr.empty(n, "float32")
        elif self.setup == "empty_counts":
            counts = xr.empty(n, "int32")
        elif self.setup in ("short_upload", "copied_gap"):
            source = xr.empty(n, "float32")
            stream.copy(source[:written], values[:written])
            if self.setup == "copied_gap":
                source, original = xr.zeros(n, "float32"), source
                stream.copy(source, original)
        elif self.setup == "short_launch":
            source = xr.empty(n, "float32")
            stream.launch(module()["no_guard<false>"], 1, n, source, None, None, written)
        args = [out, source, counts, n]
        if self.setup in ("freed", "declared"):
            args = [out, xr.to_device(np.array([source.ptr], "uint64"))]
            if self.setup == "declared":
                options["reads" if faulty else "writes"] = [source]
            elif faulty:
                source.free()
                xr.current_device().memory.empty_cache()
        stream.launch(module()[self.kernel_name(faulty)], self.grid, self.block, *args, **options)
        stream.synchronize()


def _read():
    text = PATH.read_text()
    pairs, starts = {}, {}
    heading = re.compile(r"^// (\w+):(.*)\n(?:PAIR\(|template .* void )(\w+)", re.MULTILINE)
    for found in heading.finditer(text):
        settings = dict(setting.split("=") for setting in found[2].split())
        values = {k: v if k == "setup" else ast.literal_eval(v) for k, v in settings.items()}
        pairs[found[3]] = starts[text.count("\n", 0, found.start()) + 1] = Pair(
            found[3], found[1], **values
        )
    pair = None
    for number, line in enumerate(text.splitlines(), 1):
        pair = starts.get(number, pair)
        if mark := re.search(r"// here ?(\w*)$", line):
            pairs.get(mark[1], pair).lines.add(number)
    return list(pairs.values())


PAIRS = _read()


@functools.cache
def _module_on(spec):
    names = [pair.kernel_name(faulty) for pair in PAIRS for faulty in (True, False)]
    return xr.Module.from_file(PATH, *names, options=["-lineinfo", "-w"], device=xr.Device(spec))


def module():
    return _module_on(str(xr.current_device()))
