"""The file histogram example, run as a user would run it."""

import collections
import random
import re
import runpy
import subprocess
import sys

import pytest
from support import ROOT, run_python

HISTOGRAM = ROOT / "examples" / "file_histogram.py"
CHUNK = 8 << 20


def report_of(output):
    report = dict(re.findall(r"^(\w+): +(.*)$", output, re.MULTILINE))
    assert report["check"] == "the counts match NumPy's"
    return report


def test_with_no_file_it_counts_the_interpreter(device):
    report = report_of(run_python(HISTOGRAM, device=device).stdout)
    assert sys.executable in report["file"]
    assert str(device) in report["device"]
    assert re.match(r"[\d,.]+ ms", report["time"])
    assert re.match(r"[\d,.]+ MB/s", report["throughput"])


@pytest.mark.parametrize("size", [0, 1, CHUNK, 5 * CHUNK + 4097])
def test_sizes_around_a_chunk(device, tmp_path, size, monkeypatch, capsys):
    path = tmp_path / "odd name; $(x) \udcff"
    path.write_bytes(random.Random(size).randbytes(size))
    monkeypatch.setattr(sys, "argv", [str(HISTOGRAM), str(path)])
    runpy.run_path(str(HISTOGRAM))["main"]()
    report = report_of(capsys.readouterr().out)
    assert report["file"].endswith(f" {size:,} bytes") and str(device) in report["device"]


def test_a_pipe(device):
    text = "abracadabra" * 1_000_003
    report = report_of(run_python(HISTOGRAM, "-", device=device, input=text).stdout)
    value, count = collections.Counter(text[:11]).most_common(1)[0]
    assert report["commonest"].startswith(f"0x{ord(value):02x} x {count * 1_000_003:,};")


def test_a_file_that_cannot_be_read(tmp_path):
    for path, cause in [(tmp_path / "absent", "No such file"), (tmp_path, "Is a directory")]:
        result = run_python(HISTOGRAM, path, returncode=1, stdin=subprocess.DEVNULL)
        assert f"cannot read '{path}': {cause}" in result.stderr
        assert "Traceback" not in result.stderr


@pytest.mark.large
def test_a_count_beyond_32_bits_in_bounded_memory(run_script, tmp_path):
    path, zeros = tmp_path / "sparse", (1 << 32) + 3
    with path.open("wb") as file:
        file.seek(zeros)
        file.write(b"\xff")
    result = run_script(
        f"""
        import resource, runpy, sys
        def peak_mib():
            return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
        example = runpy.run_path({str(HISTOGRAM)!r})
        example["count_on_device"](lambda chunk: 0)
        before = peak_mib()
        with open({str(path)!r}, "rb") as file:
            counts, _ = example["count_on_device"](file.readinto)
        print(counts[0], counts[255], counts.sum(), peak_mib() - before)
        """
    )
    *counts, growth_mib = map(int, result.stdout.split())
    assert counts == [zeros, 1, zeros + 1]
    assert growth_mib < 256
