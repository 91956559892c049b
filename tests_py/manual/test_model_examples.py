"""The examples that generate and fine-tune, run as a user would run them."""

import codecs
import re
import runpy
import sys

import pytest
from libraries import require
from marks import cpu_only
from support import ROOT, run_python

GENERATE, FINETUNE = (ROOT / "examples" / name for name in ("generate.py", "finetune.py"))
OFFLINE = {"HF_HUB_OFFLINE": 1}
SMALLEST = "distilbert/distilgpt2"
TEXT = "A café by the harbour.\nIt opens at six.\n"


@pytest.fixture(autouse=True)
def frameworks():
    require("torch")
    require("transformers")


@pytest.fixture
def hub():
    if require("huggingface_hub").constants.HF_HUB_OFFLINE:
        pytest.skip("it downloads a model, and HF_HUB_OFFLINE is set")


@pytest.fixture
def run_here(device, monkeypatch, capsys):
    """Runs an example in this process, which has already paid for the imports."""

    def run(example, *arguments):
        monkeypatch.setattr(sys, "argv", [str(example), *map(str, arguments)])
        runpy.run_path(str(example))["main"]()
        return capsys.readouterr().out

    return run


def losses_of(output):
    return [float(loss) for loss in re.findall(r"^step \d+: loss (\S+),", output, re.MULTILINE)]


def replays_of(output):
    return int(re.search(r"^calls: +(\d+) replayed", output, re.MULTILINE)[1])


@pytest.mark.large
def test_generating_with_no_network(device, tmp_path):
    tokens = 32 if device.kind == "cuda" else 2
    arguments = ("--random-weights", "--tokens", tokens)
    result = run_python(GENERATE, *arguments, device=device, env=OFFLINE | {"HF_HOME": tmp_path})
    assert "the tokens match eager PyTorch's" in result.stdout
    if device.kind == "cuda":
        assert replays_of(result.stdout) >= 2 * tokens - 8, result.stderr


@pytest.mark.large
def test_fine_tuning_with_no_network(device, tmp_path):
    steps, length = (20, 128) if device.kind == "cuda" else (3, 16)
    arguments = ("--random-weights", "--steps", steps, "--length", length)
    result = run_python(FINETUNE, *arguments, device=device, env=OFFLINE | {"HF_HOME": tmp_path})
    losses = losses_of(result.stdout)
    assert losses[-1] < losses[0]
    if device.kind == "cuda":
        assert replays_of(result.stdout) >= steps - 4, result.stderr


@cpu_only
@pytest.mark.large
@pytest.mark.filterwarnings("ignore:graphed call")
def test_real_weights_learn_a_file_however_it_was_saved(hub, run_here, tmp_path):
    plain, windows, tuned = tmp_path / "plain.txt", tmp_path / "windows.txt", tmp_path / "tuned"
    plain.write_bytes(TEXT.encode())
    windows.write_bytes(codecs.BOM_UTF8 + TEXT.replace("\n", "\r\n").encode())
    options = ("--model", SMALLEST, "--steps", 4, "--batch", 2, "--length", 13)
    output = run_here(FINETUNE, plain, *options, "--output", tuned)
    losses = losses_of(output)
    assert losses[-1] < losses[0] < 9  # random weights start near 11
    assert "text: 13 tokens" in output
    assert losses_of(run_here(FINETUNE, windows, *options)) == losses

    for model in (SMALLEST, tuned):
        output = run_here(GENERATE, "A café", "--model", model, "--tokens", 4)
        assert re.match(r"A café.+\n\ndevice:", output, re.DOTALL)
        assert "the tokens match eager PyTorch's" in output


@cpu_only
def test_a_file_that_cannot_be_used(run_here, tmp_path):
    wide = tmp_path / "wide.txt"
    wide.write_text(TEXT, "utf-16")
    for arguments, message in [
        ([tmp_path / "absent"], "absent': No such file"),
        ([wide], "wide.txt.*Save it as UTF-8"),
        (["--output", wide], "wide.txt': File exists"),
    ]:
        with pytest.raises(SystemExit, match=message):
            run_here(FINETUNE, *arguments)


@cpu_only
@pytest.mark.parametrize("example", [GENERATE, FINETUNE], ids=lambda path: path.stem)
def test_a_folder_with_no_model(run_here, example, tmp_path):
    with pytest.raises(SystemExit, match=r"(?s)cannot load .*--random-weights"):
        run_here(example, "--model", tmp_path)
