"""Defaults that follow the machine: workers, pinned memory, and the budget that fits."""

import json
import os
import random
import re

import numpy as np
import pytest
import soundfile
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import asrdata
from asrdata import ConfigError
from asrdata.batching import Balanced, Budget, Sizes
from asrdata.batching.planner import Planner
from asrdata.batching.population import Population
from asrdata.batching.worst import WorstBatches, least_budget
from asrdata.core import machine
from asrdata.datamodules.budget import Trial, fit_budget
from asrdata.loading import LoaderSettings
from asrdata.loading import cores as sharing
from helpers import DDP, ROOT, TINY, cli, digest, job, result_of
from programs.recorder import Recorder, new_trainer

AUTO = "batching.max_batch_seconds=auto"
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))]
V2 = {"job/cpu.max": "250000 100000", "job/step/cpu.max": "max 100000", "job/step/memory.max": "max"}
V2 |= {"job/memory.max": "900", "job/memory.current": "700", "job/memory.stat": "inactive_file 30\nactive_file 20"}
V1 = {"cpu,cpuacct/cpu.cfs_quota_us": "250000", "cpu,cpuacct/cpu.cfs_period_us": "100000"}
V1 |= {"memory/memory.limit_in_bytes": "900", "memory/memory.usage_in_bytes": "700"}
V1 |= {"memory/memory.stat": "active_file 1\ntotal_inactive_file 30\ntotal_active_file 20"}


@pytest.mark.parametrize(
    "cgroups, files, expected",
    [
        ("0::/job/step", V2, (3, 250)),
        ("4:memory:/docker/1f\n2:cpu,cpuacct:/docker/1f", V1, (3, 250)),  # a container sees its own as the root
        ("2:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, (64, 2048)),
    ],
)
def test_a_cgroup_limits_cores_and_memory(tmp_path, monkeypatch, cgroups, files, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": cgroups, "proc/meminfo": "MemAvailable:  2 kB"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert (machine.available_cores(tmp_path), machine.free_memory(tmp_path)) == expected


@pytest.mark.parametrize(
    "device, cores, threads, ranks, rows, env, expected",
    [
        ("cuda", 64, 1, 1, 10_000, {}, 8),
        ("cuda", 24, 1, 8, 10_000, {}, 5),  # two nodes of four GPUs
        ("cuda", 24, 1, 8, 10_000, {"LOCAL_WORLD_SIZE": "8"}, 2),
        ("cuda", 6, 1, 8, 10_000, {"SLURM_NTASKS": "8", "SLURM_CPUS_PER_TASK": "6"}, 5),
        ("cuda", 64, 1, 1, 23, {}, 0),
        ("cpu", 16, 16, 1, 10_000, {}, 0),
        ("cpu", 16, 8, 1, 10_000, {}, 4),
        ("cpu", 2, 1, 1, 10_000, {}, 0),
    ],
)
def test_workers_follow_the_cores_per_rank(monkeypatch, tmp_path, device, cores, threads, ranks, rows, env, expected):
    monkeypatch.setattr(os, "environ", env)
    monkeypatch.setattr(sharing, "available_cores", lambda: cores)
    monkeypatch.setattr(sharing, "_SHARED_MEMORY", tmp_path / "none")
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    monkeypatch.setattr(torch.accelerator, "device_count", lambda: 4)
    assert sharing.count_workers(LoaderSettings(), torch.device(device), ranks, rows, True) == expected
    assert sharing.count_workers(LoaderSettings(num_workers=3), torch.device(device), ranks, rows, True) == 3


@pytest.mark.parametrize("device", DEVICES)
def test_a_larger_machine_resumes_with_the_same_batches(small, monkeypatch, device):
    alone = asrdata.load(*small, "augment=full", "loader.pin_memory=false").train_dataloader()
    next(batches := iter(alone))
    monkeypatch.setattr(sharing, "cores_per_rank", lambda *_: 64)
    monkeypatch.setattr(sharing, "_ROWS_PER_WORKER", 10)
    monkeypatch.setattr(sharing, "_SHARED_BYTES_PER_WORKER", 1)
    helped = asrdata.load(*small, "augment=full").train_dataloader().for_device(device)
    helped.load_state_dict(alone.state_dict())
    assert list(map(digest, loaded := list(helped))) == list(map(digest, batches))
    assert (alone.num_workers, helped.num_workers, loaded[0].features.is_pinned()) == (0, 2, device == "cuda")


@settings(max_examples=40)
@given(st.integers(0, 1000), st.sampled_from([None, 30.0]), st.sampled_from([None, 20]), st.integers(1, 40))
def test_every_batch_of_every_epoch_fits_the_budget_that_is_found(seed, padded, quadratic, room):
    rng = np.random.default_rng(seed)
    lengths, tokens = rng.uniform(0.2, 30, 300), rng.integers(1, 200, 300)
    sizes = Sizes(lengths=lengths, extents=(100 * lengths).astype(int), tokens=tokens, padded_length=padded)
    needs = [sizes.costs**2 / 900, sizes.costs / 30, tokens / 200][seed % 3]
    draws = Population(keep=np.ones(300, bool), sizes_of=sizes.take, largest=sizes.largest(), seed=seed).draws()
    rule = Budget(max_batch_seconds="auto", quadratic_seconds=quadratic)
    worst, least = WorstBatches(rule, draws.items(0), 1), least_budget(rule, sizes)

    def fits(request):
        return len(request.rows) * needs[request.rows].max() <= room

    def all_fit(seconds):
        return all(fits(worst.request(*shape)) for shape in worst.shapes(seconds))

    if (found := worst.largest_budget(least, fits)) is None:
        assert not all_fit(least)
        return
    planner = Planner(Budget(max_batch_seconds=found, quadratic_seconds=quadratic), Balanced(), draws, seed=seed)
    assert all(fits(request) for epoch in range(3) for request in planner.plan(epoch, 1).requests(0))
    assert not all_fit(found + least if padded else 1.05 * found + 1)


class Noisy(Recorder):
    """Uses every random stream, and has buffers, a metric and an optimizer with state."""

    def __init__(self, **options):
        torch.manual_seed(0), np.random.seed(0), random.seed(0)
        super().__init__(**options)
        self.net = torch.nn.Sequential(torch.nn.BatchNorm1d(20), torch.nn.Dropout(), torch.nn.Linear(20, 1))

    def training_step(self, batch):
        if batch.features[..., 0].numel() > 700:
            raise torch.OutOfMemoryError("CUDA out of memory")
        self.errors.update(batch, batch.texts)
        loss = (self.net(batch.features.flatten(0, 1)) - np.random.rand() - random.random()).square().mean()
        self.log("loss", loss, on_epoch=True)
        return loss

    def configure_optimizers(self):
        return super().configure_optimizers() if self.schedule else torch.optim.AdamW(self.parameters(), 0.1)


@pytest.mark.parametrize("schedule", [False, True])
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.usefixtures("usual_allocator")
def test_the_search_leaves_no_trace(small, schedule, device):
    def trained(data):
        trainer = new_trainer(accelerator=device, devices=1, max_epochs=1, limit_val_batches=0)
        trainer.fit(model := Noisy(schedule=schedule), data)
        return model.state_dict(), trainer.callback_metrics, model.errors.compute()["utterances"]

    searched = trained(data := asrdata.load(*small, AUTO))
    assert data.pipeline.found_budget == 7
    torch.testing.assert_close(searched, trained(asrdata.load(*small, "batching.max_batch_seconds=7")), rtol=0, atol=0)
    for budget in (AUTO, "batching.max_batch_seconds=7"):
        (loader := asrdata.load(*small, budget).train_dataloader()).load_state_dict(data.state_dict())
        assert len(loader) == len(data.train_dataloader())


def test_ranks_agree_on_what_fits_under_a_memory_limit_and_a_resume_keeps_it(small, tmp_path):
    command = [*small, *TINY, AUTO, "recipe._target_=hungry.Hungry", "resume.dir=run", "corpus.test=[]"]
    done = cli(tmp_path, *command, *DDP, "trainer.devices=2", env={"LIMIT_MB": "9000 900"})
    found = result_of(tmp_path / "run")["max_batch_seconds"]
    assert 8 <= found <= 0.5 * 900 / 40 and f"found {found}," in done.output
    done = cli(tmp_path, *command, "trainer.max_epochs=2", env={"LIMIT_MB": "9000"})
    assert result_of(tmp_path / "run")["max_batch_seconds"] == found and "auto found" not in done.output


@pytest.mark.usefixtures("usual_allocator")
def test_a_row_that_does_not_fit(small):
    with pytest.raises(ConfigError, match="even one row of up to 3 s does not fit in memory. Lower filter.max_seconds"):
        new_trainer(limit_val_batches=0).fit(Noisy(), asrdata.load(*small, AUTO, "features.frame_shift_ms=2"))


@pytest.mark.usefixtures("usual_allocator")
def test_a_skipped_row_does_not_fit_every_budget(small, tmp_path):
    rows = [{"audio": str(tmp_path / f"{n}.wav"), "text": "a", "duration": max(3 - n, 1)} for n in range(30)]
    for row in rows[1:]:
        soundfile.write(row["audio"], np.random.default_rng(0).uniform(-0.1, 0.1, 16000 * row["duration"]), 16000)
    (tmp_path / "0.wav").write_bytes(b"no audio")
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    files = [f"corpus.train=[{tmp_path}/rows.jsonl]", "corpus.dev=[]", "corpus.test=[]", "features.normalize=none"]
    data = asrdata.load(*small, *files, AUTO, "loader.on_error=skip")
    data.setup("fit")
    weight = torch.nn.Linear(1, 1)

    def loss(batch):
        if len(batch.ids) * batch.features.shape[1] ** 2 > 14 * 100**2:  # three rows of 2 s, or 14 of 1 s
            raise MemoryError
        return weight.bias.sum()

    fit_budget(data.pipeline, Trial(weight, loss, torch.optim.SGD(weight.parameters()), torch.device("cpu")))
    assert data.pipeline.found_budget == 7


def test_auto_without_a_model(small, tmp_path):
    with pytest.raises(ConfigError, match="there is none here. Set it to a number"):
        job(tmp_path / "plan", *small, AUTO, "task=plan")
    data = asrdata.load(*small, AUTO)
    with pytest.raises(ConfigError, match="there is none here"):
        len(data.train_dataloader())
    assert len(data.val_dataloader()) == 1
    job(tmp_path / "check", *small, AUTO, "task=check", "corpus.dev=[]", "corpus.test=[]")


@pytest.mark.slow
@pytest.mark.usefixtures("usual_allocator")
def test_the_gpu_check_runs_on_the_cpu(monkeypatch, capsys):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    import gpu

    assert gpu.main("cpu", is_small=True), capsys.readouterr().out
    assert len(re.findall(r"\| ok +\|", capsys.readouterr().out)) == 5
