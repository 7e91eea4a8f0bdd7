"""whisper-tiny on AN4 through `asrdata.transformers.Trainer`.

    python benchmarks/transformers_trainer.py [--tune] [--resume]

With no flag it times a few steps against `experiment=whisper` under Lightning. `--tune` takes about 15 CPU minutes.
`--resume` kills a run of two ranks under torchrun, and compares its resume with a run that was left alone.
"""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from transformers import TrainingArguments, WhisperForConditionalGeneration

import asrdata
from asrdata.config.compose import compose
from asrdata.core.fingerprints import file_digest, fingerprint
from asrdata.runtime.job import Job, run_job
from measure import DATA, cpu_seconds, show, show_speeds, use_one_thread

AN4 = ["experiment=whisper", "corpus=an4", f"corpus.root={DATA}/an4", "tokenizer.case=lower"]
# As experiment=whisper trains.
RECIPE = {"learning_rate": 1e-4, "warmup_steps": 0.15, "lr_scheduler_type": "cosine", "weight_decay": 0.01}
STEPS, KILLED_AT = 4, 3


def build(folder: str, kind: type = asrdata.transformers.Trainer, **arguments: object) -> asrdata.transformers.Trainer:
    model = WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")
    args = TrainingArguments(folder, use_cpu=True, disable_tqdm=True, report_to="none", **RECIPE | arguments)
    return kind(model=model, args=args, data=asrdata.load(*AN4))


def speed(folder: str) -> None:
    short = [f"trainer.max_steps={STEPS}", "trainer.enable_checkpointing=false", "corpus.dev=[]", "corpus.test=[]"]
    contenders = {
        "asrdata.transformers.Trainer": lambda: build(folder, max_steps=STEPS, save_strategy="no").train(),
        "experiment=whisper": lambda: run_job(Job(compose(*AN4, *short), Path(tempfile.mkdtemp(dir=folder)))),
    }
    show_speeds(
        f"{STEPS} steps, with loading the model", 60 * STEPS, "steps per CPU minute", cpu_seconds(contenders, 1)
    )


def tune(folder: str) -> None:
    start, trainer = time.process_time(), build(folder, num_train_epochs=2, save_strategy="no", logging_steps=20)
    steps = trainer.train().global_step
    scores = [trainer.evaluate(role) for role in ("dev", "test")]
    rates = [f"{one['eval_wer']:.1%} ({one['eval_word_errors']} of {one['eval_words']})" for one in scores]
    row = [steps, round(time.process_time() - start), *rates]
    show("whisper-tiny tuned on AN4", [row], ["steps", "CPU s", "dev WER", "test WER"])


def rank(folder: str, part: str) -> None:
    class Recording(asrdata.transformers.Trainer):
        def compute_loss(self, model, inputs, **options):
            if part == "killed" and self.state.global_step == KILLED_AT:
                os.kill(os.getpid(), signal.SIGKILL)
            batch = inputs["batch"]
            line = [self.state.global_step, batch.members, fingerprint(batch.features.numpy(), batch.tokens.numpy())]
            with Path(folder, f"{part}{self.args.process_index}").open("a") as file:
                print(json.dumps(line), file=file)
            return super().compute_loss(model, inputs, **options)

    output = Path(folder, "whole" if part == "whole" else "interrupted")
    build(str(output), Recording, max_steps=STEPS, save_steps=2).train(resume_from_checkpoint=part == "resumed")


def resume(folder: str) -> None:
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    for part in ("whole", "killed", "resumed"):
        done = subprocess.run([*torchrun, __file__, "rank", folder, part], capture_output=True, text=True, timeout=900)
        if bool(done.returncode) != (part == "killed"):
            raise SystemExit(done.stdout + done.stderr)
    whole, resumed = ([Path(folder, f"{p}{n}").read_text().splitlines() for n in "01"] for p in ("whole", "resumed"))
    weights = {file_digest(path) for path in Path(folder).glob(f"*/checkpoint-{STEPS}/model.safetensors")}
    row = [resumed == [lines[2:] for lines in whole], len(weights) == 1]
    show(f"Two ranks, killed in step {KILLED_AT + 1} and resumed after step 2", [row], ["same batches", "same weights"])


if __name__ == "__main__":
    if sys.argv[1:2] == ["rank"]:
        rank(*sys.argv[2:])
    else:
        use_one_thread()
        for section in [{"--tune": tune, "--resume": resume}[flag] for flag in sys.argv[1:]] or [speed]:
            with tempfile.TemporaryDirectory() as scratch:
                section(scratch)
