"""Runs of `asrdata.transformers.Trainer`, one after another, each in two forked ranks with torchrun's variables."""

import json
import multiprocessing
import os
import signal
import sys
from pathlib import Path

import torch
import transformers
from lightning_fabric.plugins.environments.lightning import find_free_network_port

import asrdata

sys.path.insert(0, str(Path(__file__).parent.parent))
from helpers import digest


class Recording(asrdata.transformers.Trainer):
    kill_at = None  # a step

    def compute_loss(self, model, inputs, **options):
        if self.state.global_step == self.kill_at:
            self.accelerator.wait_for_everyone()
            os.kill(os.getpid(), signal.SIGKILL)
        batch = inputs["batch"].to("cpu")
        seen = {"members": [] if batch.is_filler.all() else batch.members, "digest": digest(batch)}
        self.seen = [*getattr(self, "seen", []), seen | {"step": self.state.global_step}]
        return super().compute_loss(model, inputs, **options)


def build(folder, overrides, output_dir, **arguments):
    is_ctc = "CTC" in (folder := Path(folder)).joinpath("config.json").read_text()
    model = (transformers.AutoModelForCTC if is_ctc else transformers.AutoModelForSpeechSeq2Seq).from_pretrained(folder)
    data = asrdata.load("experiment=pretrained", f"recipe.pretrained={folder}", *overrides)
    quiet = {"use_cpu": True, "disable_tqdm": True, "report_to": "none", "logging_strategy": "no"}
    return Recording(model=model, args=transformers.TrainingArguments(str(output_dir), **quiet | arguments), data=data)


def rank_of(run, rank, port):
    ranks = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": 2, "LOCAL_WORLD_SIZE": 2, "MASTER_PORT": port}
    os.environ |= {name: str(value) for name, value in ranks.items()} | {"MASTER_ADDR": "127.0.0.1"}
    trainer = build(run["model"], run["overrides"], run["folder"], **run["arguments"])
    trainer.kill_at = run.get("kill_at")
    trainer.train(resume_from_checkpoint=run.get("resumes"))
    results = {"seen": trainer.seen, "weights": trainer.model.state_dict(), "scores": trainer.predict("dev")[::2]}
    torch.save(results, Path(run["folder"], f"rank{rank}.pt"))


if __name__ == "__main__":
    for run in json.loads(sys.argv[1]):
        port, forking = find_free_network_port(), multiprocessing.get_context("fork")
        ranks = [forking.Process(target=rank_of, args=(run, rank, port)) for rank in range(2)]
        for process in ranks:
            process.start()
        for process in ranks:
            process.join(200)
            process.kill()
        assert [process.exitcode for process in ranks] == [-signal.SIGKILL if "kill_at" in run else 0] * 2
