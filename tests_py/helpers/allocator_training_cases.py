"""A program that does what training scripts do, with PyTorch on our allocator."""

import copy
import sys
import tempfile

import pytest
import torch
from allocator_support import MiB, run_cases
from support import PATIENCE

import xpuruntime as xr

cuda = torch.cuda


def tensor(size):
    return torch.empty(size, dtype=torch.uint8, device="cuda")


def train(model, batches, forward=None):
    optimizer, losses = torch.optim.SGD(model.parameters(), 0.05), []
    for batch in batches:
        optimizer.zero_grad()
        loss = (forward or model)(batch).square().mean()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def the_figures_are_those_of_torch_alone(manager, gate):
    ours, small, large = xr.empty(8 * MiB, "uint8"), tensor(100), tensor(64 * MiB)
    assert cuda.memory_allocated() == torch.accelerator.memory_allocated() == 64 * MiB + 512
    assert manager.allocated_size == cuda.memory_allocated() + ours.nbytes
    assert sorted(each["total_size"] for each in cuda.memory_snapshot()) == [512, 64 * MiB]
    del large
    assert (cuda.memory_allocated(), cuda.max_memory_allocated()) == (512, 64 * MiB + 512)
    assert 64 * MiB < cuda.memory_reserved() <= cuda.max_memory_reserved()
    stats = cuda.memory_stats()
    assert stats["requested_bytes.small_pool.current"] == small.nbytes
    assert stats["allocation.large_pool.freed"] == 1
    assert "65536 KiB" in cuda.memory_summary()
    torch.accelerator.empty_cache()
    cuda.reset_peak_memory_stats()
    cuda.reset_accumulated_memory_stats()
    assert cuda.max_memory_allocated() == 512 and cuda.max_memory_reserved() < 40 * MiB
    assert cuda.memory_stats()["allocation.all.allocated"] == 0
    with pytest.raises(RuntimeError, match="Invalid device"):
        cuda.memory_allocated(99)


def the_cap_binds_torch_alone(manager, gate):
    fraction = 256 * MiB / cuda.get_device_properties(0).total_memory
    cuda.set_per_process_memory_fraction(fraction)
    try:
        assert cuda.get_per_process_memory_fraction() == fraction
        for size in range(100, 200, 10):
            with cuda.stream(cuda.Stream()):
                tensor(size * MiB).zero_()
            assert manager.stats().reserved < 300 * MiB
        kept, ours = tensor(200 * MiB), xr.empty(512 * MiB, "uint8")
        with pytest.raises(torch.OutOfMemoryError, match="cap"):
            tensor(100 * MiB)
        del kept, ours
        assert cuda.max_memory_reserved() <= 256 * MiB and cuda.memory_stats()["num_ooms"] == 1
    finally:
        cuda.set_per_process_memory_fraction(1.0)
    tensor(300 * MiB)


def cudnn_chooses_its_algorithms_within_the_limit(manager, gate):
    layers = [torch.nn.Conv2d(32, 32, 3, padding=1) for _ in range(2)]
    model, batch = torch.nn.Sequential(*layers).cuda(), torch.randn(16, 32, 64, 64, device="cuda")
    manager.limit = 256 * MiB
    with torch.backends.cudnn.flags(enabled=True, benchmark=True):
        found = train(copy.deepcopy(model), [batch] * 5)
    assert found == pytest.approx(train(model, [batch] * 5), rel=1e-2)


class Branching(torch.nn.Module):
    """Compiles to a tree of graphs, whose later branch is recorded after its root was replayed."""

    def __init__(self):
        super().__init__()
        self.first, self.second = torch.nn.Linear(64, 64), torch.nn.Linear(64, 64)

    def root(self, x):
        return self.first(x).tanh() * 2

    def branch(self, x):
        return self.second(x).sin() + x


def compiled_graphs_train_as_eager_code_does(manager, gate):
    from torch._dynamo.utils import counters

    model = Branching().cuda()
    eager, batches = copy.deepcopy(model), torch.randn(12, 32, 64, device="cuda")

    def stepper(root, branch):
        steps = iter(range(len(batches)))

        def forward(x):
            torch.compiler.cudagraph_mark_step_begin()
            bystanders = [torch.full_like(x, 7) for _ in range(8)]
            hidden = root(x)
            result = branch(hidden) + hidden if next(steps) >= 5 else hidden
            assert all((each == 7).all() for each in bystanders)
            return result

        return forward

    parts = [torch.compile(each, mode="reduce-overhead") for each in (model.root, model.branch)]
    losses = train(model, batches, stepper(*parts))
    assert losses == pytest.approx(train(eager, batches, stepper(eager.root, eager.branch)), 1e-3)
    trees = torch._inductor.cudagraph_trees.get_manager(0)
    assert trees.debug_checkpointing_counter > 0 and not counters["inductor"]["cudagraph_skips"]


def graphed_modules_with_branches_train_as_eager_code_does(manager, gate):
    layer = torch.nn.TransformerEncoderLayer(64, 4, 128, dropout=0, batch_first=True).cuda()
    batches = list(torch.randn(30, 4, 16, 64, device="cuda"))
    expected = train(copy.deepcopy(layer), batches)
    for parallel in (False, None, True):
        graphed = xr.graphed(copy.deepcopy(layer), parallel=parallel)
        assert train(graphed, batches) == expected
        assert graphed.replay_count >= 28, graphed.explain()
    assert "has branches" in graphed.explain(), graphed.explain()


def a_trainer_reports_its_memory(manager, gate):
    import transformers

    config = transformers.GPT2Config(n_layer=1, n_head=2, n_embd=32, vocab_size=64)
    tokens = torch.arange(16)
    with tempfile.TemporaryDirectory() as folder:
        arguments = transformers.TrainingArguments(
            folder, max_steps=8, learning_rate=0.01, skip_memory_metrics=False, report_to=[]
        )
        data = [{"input_ids": tokens, "labels": tokens}] * 16
        model = transformers.GPT2LMHeadModel(config)
        metrics = transformers.Trainer(model, arguments, train_dataset=data).train().metrics
    assert metrics["train_loss"] < 4 and metrics["train_mem_gpu_alloc_delta"] > 0


def lightning_monitors_the_device(manager, gate):
    import lightning

    class Fit(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer, self.losses = torch.nn.Conv1d(4, 4, 3), []

        def training_step(self, batch):
            loss = self.layer(batch).square().mean()
            self.losses.append(loss.item())
            return loss

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.2)

    model, monitor = Fit(), lightning.pytorch.callbacks.DeviceStatsMonitor()
    with tempfile.TemporaryDirectory() as folder:
        options = {"devices": 1, "max_epochs": 1, "log_every_n_steps": 1, "benchmark": True}
        trainer = lightning.Trainer(default_root_dir=folder, callbacks=monitor, **options)
        trainer.fit(model, torch.utils.data.DataLoader(torch.randn(160, 4, 16), 8))
    assert model.losses[-1] < model.losses[0] / 2 and cuda.max_memory_allocated() > 0


GROUPS = {
    "graphed": [graphed_modules_with_branches_train_as_eager_code_does],
    "figures": (
        the_figures_are_those_of_torch_alone,
        the_cap_binds_torch_alone,
        cudnn_chooses_its_algorithms_within_the_limit,
    ),
    "compiled": (compiled_graphs_train_as_eager_code_does,),
    "lightning": (lightning_monitors_the_device,),
    "transformers": (a_trainer_reports_its_memory,),
}

if __name__ == "__main__":
    xr.interop.use_allocator("torch")
    torch.manual_seed(0)
    sys.exit(run_cases(GROUPS[sys.argv[1]], 3 * PATIENCE))
