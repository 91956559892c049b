"""`graphed(module)` is a Module, and goes wherever the original would."""

import copy
import io
import pickle

import pytest
from libraries import require
from support import run_script
from training_support import assert_same, batch, compare, holds_pytorch, network, place, pytorch

import xpuruntime as xr

torch = pytest.fixture(pytorch)


def test_it_is_a_module_with_the_originals_attributes(torch):
    model = xr.graphed(original := network(torch))
    assert isinstance(model, torch.nn.Module) and isinstance(model, xr.GraphExecutor)
    assert list(model.parameters()) == list(original.parameters())
    assert model.eval() is model and not original.training and not model.training
    assert model.double().train() is model and original[0].weight.dtype == torch.float64
    assert (len(model), model[1], list(model)) == (5, original[1], list(original))

    model.label, model.extra = "text", torch.nn.Parameter(torch.ones(1))
    assert original.label == "text" and "extra" in original.state_dict() and "label" in dir(model)
    del model.label
    assert not hasattr(original, "label") and not hasattr(model, "label")
    assert xr.graphed(torch.nn.ReLU())


def test_code_that_sorts_modules_by_class_sees_the_originals(torch):
    parent = torch.nn.Sequential(xr.graphed(torch.nn.LayerNorm(8)), xr.graphed(network(torch)))
    assert [isinstance(child, torch.nn.LayerNorm) for child in parent] == [True, False]
    assert "explain" in dir(parent[0]) and "normalized_shape" in dir(parent[0])
    del parent[1][0]
    assert len(parent[1].__wrapped__) == 4


def test_a_wrapper_of_forward_comes_off_through_its_dict(torch):
    model, x = xr.graphed(original := network(torch).eval()), batch(torch)
    with torch.no_grad():
        plain, forward = original(x), model.forward
        model.forward = lambda x: forward(x) * 2
        assert_same(torch, [model(x) for _ in range(2)], [plain * 2] * 2)
        model.__dict__.pop("forward")
        assert_same(torch, [model(x) for _ in range(2)], [plain] * 2)


def test_it_can_be_parametrized(torch):
    def program(wrap):
        model, seen = wrap(torch.nn.Linear(8, 8).to(place())), []
        torch.nn.utils.parametrizations.weight_norm(model)
        for _ in range(4):
            model.zero_grad()
            model(batch(torch)).square().sum().backward()
            seen.append([each.grad.clone() for each in model.parameters()])
        torch.nn.utils.parametrize.remove_parametrizations(model, "weight")
        return seen, model.state_dict()

    compare(torch, program, 3)


def test_its_hooks_and_overrides_are_the_originals(torch):
    class Frozen(torch.nn.Linear):
        def train(self, mode=True):
            return super().train(False)

    model = xr.graphed(Frozen(8, 8).to(place()))
    parent, x = torch.nn.Sequential(model).train(), batch(torch)
    assert not model.training
    with torch.no_grad():
        plain = [parent(x) for _ in range(2)][-1]
        model.register_forward_hook(lambda module, given, output: output * 2)
        assert_same(torch, [parent(x) for _ in range(2)], [plain * 2] * 2)


@pytest.mark.parametrize("as_child", [False, True])
def test_checkpoints_have_the_same_keys(torch, as_child):
    def build(wrap):
        model = wrap(network(torch))
        return torch.nn.ModuleDict({"net": model}) if as_child else model

    plain, graphed = build(lambda model: model), build(xr.graphed)
    assert list(graphed.state_dict()) == list(plain.state_dict())
    assert dict(graphed.named_parameters()).keys() == dict(plain.named_parameters()).keys()
    assert graphed.state_dict()._metadata == plain.state_dict()._metadata
    for assign in (False, True):
        graphed.load_state_dict(build(lambda model: model).state_dict(), assign=assign)
        plain.load_state_dict(graphed.state_dict())
        assert_same(torch, graphed.state_dict(), plain.state_dict())


def saved_and_loaded(model):
    torch = require("torch")
    torch.save(model, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


@pytest.mark.parametrize(
    "duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model)), saved_and_loaded]
)
def test_a_copy_has_its_own_weights_and_graphs(torch, duplicate):
    parent, x = torch.nn.Sequential(xr.graphed(network(torch), max_graphs=3)).eval(), batch(torch)
    with torch.no_grad():
        before = [parent(x) for _ in range(2)][-1]
        twin = duplicate(parent)
        twin[0][4].bias.add_(1)
        assert isinstance(twin[0], xr.GraphExecutor) and twin[0].replay_count == 0
        assert_same(torch, [twin(x) for _ in range(2)], [before + 1] * 2, exact=False)
        assert_same(torch, parent(x), before)
    assert twin[0].replay_count == holds_pytorch()


def test_it_can_be_converted_and_moved_between_steps(torch):
    def program(wrap):
        model, seen = wrap(network(torch)), []
        for dtype in (torch.float32, torch.float64, torch.float32):
            model.cpu().to(place(), dtype)
            for _ in range(3):
                model.zero_grad()
                model(batch(torch).to(dtype)).square().sum().backward()
                seen.append(model[0].weight.grad.clone())
        return seen

    compare(torch, program, 6)


@pytest.mark.large
def test_lightning_trains_saves_and_restores_it(torch, tmp_path):
    lightning = require("lightning")

    def program(wrap):
        class Task(lightning.LightningModule):
            def __init__(self):
                super().__init__()
                self.net = wrap(network(torch).cpu())

            def training_step(self, x):
                return self.net(x).square().mean()

            def validation_step(self, x):
                self.log("loss", self.net(x).square().mean())

            def configure_optimizers(self):
                return torch.optim.AdamW(self.parameters(), 0.01)

        quiet = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": False}
        trainer = lightning.Trainer(accelerator=place(), devices=1, max_epochs=2, **quiet)
        data = torch.utils.data.DataLoader(torch.randn(48, 8), batch_size=6)
        trainer.fit(task := Task(), data, data)
        trainer.save_checkpoint(tmp_path / "task.ckpt")
        task.load_state_dict(torch.load(tmp_path / "task.ckpt", weights_only=False)["state_dict"])
        return task.state_dict()

    compare(torch, program, 28)


@pytest.mark.large
def test_the_trainer_of_transformers_takes_it(torch, tmp_path):
    transformers, _ = require("transformers"), require("accelerate")
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    config = transformers.BertConfig(vocab_size=32, num_hidden_layers=1, **sizes)
    quiet = {"report_to": [], "save_strategy": "no", "disable_tqdm": True}

    def program(wrap):
        model = wrap(transformers.BertForSequenceClassification(config))
        rows = torch.randint(32, (48, 4))
        data = [{"input_ids": row, "labels": row[0] % 2, "unused": 0} for row in rows]
        options = transformers.TrainingArguments(
            str(tmp_path), use_cpu=place() == "cpu", num_train_epochs=1, **quiet
        )
        transformers.Trainer(model, options, train_dataset=data).train()
        return model.state_dict()

    compare(torch, program, 3)


@pytest.mark.large
@pytest.mark.parametrize("learns", [False, True], ids=["inference", "training"])
def test_cuda_a_compiled_model_under_autocast_is_compiled_once(on_gpu, learns):
    require("timm")
    script = f"""
        import timm, torch
        sizes = dict(img_size=32, patch_size=8, embed_dim=32, depth=1, num_heads=2, num_classes=4)
        model = timm.models.VisionTransformer(**sizes).cuda()
        compiled = torch.compile(model)
        graphed = xr.graphed(compiled)

        def run(forward, x):
            model.zero_grad()
            with torch.set_grad_enabled({learns}), torch.autocast("cuda", torch.bfloat16):
                y = forward(x)
            if {learns}:
                y.float().square().sum().backward()
            return y, [each.grad for each in model.parameters()]

        for turn in range(5):
            x = torch.randn(2, 3, 32, 32, device="cuda")
            torch.testing.assert_close(run(graphed, x), run(compiled, x))
            torch._dynamo.config.error_on_recompile = True
        assert graphed.replay_count >= 2, graphed.explain()

        with xr.GraphCapture() as graph:
            got = run(compiled, x)
        x.normal_()
        graph.replay()
        torch.testing.assert_close(got, run(compiled, x))
    """
    run_script(script, device=on_gpu)
