"""A recogniser from the config, and the job that takes it through a corpus."""

import json
import logging
import os
import socket
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from itertools import chain
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import Trainer

from asrdata.config.choices import packaged_choices
from asrdata.config.compose import compose
from asrdata.config.presets import chosen_entries
from asrdata.config.settings import Settings
from asrdata.core.engine import worker_device
from asrdata.core.fingerprints import fingerprint
from asrdata.core.machine import available_cores
from asrdata.corpora.folder import Folder
from asrdata.datamodules.ranks import agree
from asrdata.errors import ConfigError
from asrdata.manifest.splits import ROLES
from asrdata.manifest.values import require_column
from asrdata.pipelines.speech.checks import check_files_exist
from asrdata.pipelines.speech.pipeline import SpeechPipeline
from asrdata.pipelines.speech.rows import SpeechSplit
from asrdata.runtime.engines import open_engine
from asrdata.runtime.job import Job
from asrdata.runtime.launch import needs_ranks, run_ranks
from asrdata.runtime.model import check_model_choice, load_model
from asrdata.runtime.run_directory import enter_run_directory, find_job_directory
from asrdata.runtime.signals import Signals
from asrdata.runtime.summary import announce
from asrdata.runtime.trainer import build_trainer, connect, requeue_signal
from asrdata.transcribing import Transcriber
from asrdata.transcribing.precision import tensor_digest
from asrdata.transcribing.recognizer import Recognizer
from asrdata.transcribing.transcription import Transcription

PARTS = "parts"  # in the run directory


def load_recognizer(
    *overrides: str | Mapping[str, Any], config_dir: str | Path | None = None, **keys: Any
) -> Recognizer:
    """Return the recogniser that `task=transcribe` would use with these overrides, which are as for `load`.

    recognizer = asrdata.load_recognizer("experiment=whisper", "tokenizer.language=de")
    text = " ".join(segment.text for segment in recognizer.transcribe("talk.mp3"))
    """
    # A folder says nothing of its language. The default corpus, or a checkpoint's, would lend the audio its own.
    settings = compose("task=transcribe", "corpus=folder", *overrides, keys, config_dir=config_dir)
    options = {key: settings.task[key] for key in ("max_seconds", "vad", "channels") if key in settings.task}
    job = Job(settings.with_keys("trainer", devices=settings.trainer["devices"] or 1), Path())
    return _recognizer(job, _quiet_trainer(job), "transcribe", **options)


def _quiet_trainer(job: Job) -> Trainer:
    level = logging.root.manager.disable
    logging.disable(max(level, logging.INFO))  # a new Trainer advertises
    try:
        return build_trainer(job)
    finally:
        logging.disable(level)


def open_recordings(
    settings: Settings, recognizer: Recognizer, task: str, *, only_test: bool = False, with_files: bool = False
) -> list[SpeechSplit]:
    """Open the chosen splits. Of a folder they have every recording from start to end, subtitled or not.

    `only_test` takes only the test splits where there are some. `with_files` is as for `Folder.recordings`.
    """
    pipeline = recognizer.pipeline

    def opened(entry: str, folders: Sequence[str] | None = None) -> SpeechSplit:
        if not isinstance((listing := pipeline.opener.listing(entry)).corpus, Folder):
            return pipeline.opener.parent(entry)
        corpus = listing.corpus.recordings([listing.split] if folders is None else folders, with_files=with_files)
        split = recognizer.open(listing := replace(listing, corpus=corpus, split="train"), pipeline.splits.name(entry))
        return replace(split, manifest=pipeline.opener.corrected(listing, split.manifest))

    by_role = chosen_entries(settings, pipeline.splits)
    entries = (only_test and by_role.get("test")) or list(dict.fromkeys(chain(*by_role.values())))
    is_named = any(f"corpus.{role}" in settings.given for role in ROLES)
    is_root = not is_named and (entries == ["train"] or "corpus.root" in settings.given)
    splits = [opened("train", ())] if is_root and isinstance(pipeline.corpus, Folder) else list(map(opened, entries))
    for split in splits:
        if split.copied_store or split.manifest.holds_features:
            raise ConfigError(f"task={task} needs the audio of {split.name}. task=eval can score its features.")
    return splits


class RecognitionJob:
    """A task's pass over a corpus: on its engine or, if the `trainer` keys ask for several, in the ranks of DDP.

    The Trainer only reads those keys and connects the ranks; it runs no loop. `claim` is given the run directory
    before any work, and raises if the task would replace a file of the user's.
    """

    def __init__(self, job: Job, task: str, claim: Callable[[Path], None]) -> None:
        self._job, self._task, self._directory = job, task, find_job_directory(job)
        self._settings = job.settings  # for workers: loading a checkpoint replaces the job's
        if job.is_recorder:
            claim(self._directory.folder)
        self._trainer = trainer = build_trainer(replace(job, folder=self._directory.folder))
        self._has_ranks = trainer.num_devices * trainer.num_nodes > 1
        if self._has_ranks and (job.settings.engine["workers"] or not _is_local(job.settings)):
            raise ConfigError("The trainer keys and the engine keys both divide this job. Leave out trainer=ddp.")
        if job.settings.engine.get("address") and "trainer.devices" in job.settings.given:
            raise ConfigError("A Ray cluster chooses its GPUs. Replace trainer.devices with engine.workers.")
        self._engine = open_engine(job)
        self._engine.check_shared(self._directory.folder)
        self._engine.devices = _devices(job.settings, trainer)
        self._signals = job.cleanups.enter_context(Signals(job, requeue_signal(trainer)))

    def recognizer(self, max_seconds: float | None = None, **options: Any) -> Recognizer:
        """`options` are fields of `Recognizer`."""
        return _recognizer(self._job, self._trainer, self._task, max_seconds=max_seconds, **options)

    def run(
        self,
        recognizer: Recognizer,
        parents: Sequence[SpeechSplit],
        report: Callable[[Iterator[Transcription]], dict[str, Any]],
        *,
        with_texts: bool = False,
    ) -> dict[str, Any]:
        """Decode the splits, and return what `report` makes of the rows. Only the first rank calls that."""
        job, pipeline, engine = self._job, recognizer.pipeline, self._engine
        _check_splits(job.settings, pipeline, parents)
        enter_run_directory(job, self._directory)
        if not job.is_rank:
            announce(job, pipeline.over(parents), ["predict"], 1, *_unused(pipeline, parents))
        if needs_ranks(self._trainer):
            return run_ranks(job, self._trainer, self._signals)
        if self._has_ranks:  # a rank may be waiting for another, where no signal handler would run
            engine = connect(self._trainer)
            agree(lambda: {"corpus": fingerprint([split.fingerprint for split in parents])})
        else:
            self._signals.defer(partial(self._stop, os.getpid()))
        settings, task, digest = self._settings, self._task, _digest(recognizer, job.settings)
        fields = [settings.as_dict(), settings.given, sorted(settings.chosen), settings.secrets]
        config = json.dumps(fields, default=str)
        files = list(filter(os.path.exists, [settings.ckpt_path or "", str(settings.recipe.get("pretrained") or "")]))
        recognizer = replace(recognizer, digest=digest, reload=partial(_reloaded, config, task, digest), files=files)
        transcriptions = recognizer.transcribe_splits(parents, job.folder / PARTS, engine, with_texts=with_texts)
        engine.close()
        return report(transcriptions) if engine.is_first else {}

    def _stop(self, pid: int, number: int) -> None:
        """Parts are written atomically, so there is nothing to save first."""
        if os.getpid() == pid and self._signals.ends_job([number]):
            self._signals.end_job([number])


def _is_local(settings: Settings) -> bool:
    return settings.engine["_target_"] == packaged_choices("engine")["local"]["_target_"]


def _devices(settings: Settings, trainer: Trainer) -> list[str] | None:
    """Return those of this machine that workers may take: every GPU, unless the user chose one."""
    if (device := trainer.strategy.root_device).type == "cpu":
        return None if settings.trainer["accelerator"] == "cpu" else []
    takes_all = device.type == "cuda" and not settings.is_set("trainer.devices")
    return [f"cuda:{index}" for index in range(torch.cuda.device_count())] if takes_all else [str(device)]


def _reloaded(config: str, task: str, digest: str) -> Recognizer:
    return _loaded_on(worker_device(), config, task, digest)


@lru_cache(maxsize=1)
def _loaded_on(device: str, config: str, task: str, digest: str) -> Recognizer:
    """In a worker, which keeps the model for all of its chunks."""
    kind, _, index = device.partition(":")
    keys = {"accelerator": kind, "devices": [int(index)] if kind == "cuda" else 1, "strategy": "auto"}
    job = Job(Settings.parse(*json.loads(config)).with_keys("trainer", **keys), Path())
    recognizer = _recognizer(job, _quiet_trainer(job), task)
    if _digest(recognizer, job.settings) != digest:
        raise ConfigError(f"{recognizer.name} on {socket.gethostname()} is not the model that the job started with.")
    torch.set_num_threads(available_cores())
    if kind == "cuda":
        torch.cuda.set_device(device)
    return recognizer


def _recognizer(job: Job, trainer: Trainer, task: str, **options: Any) -> Recognizer:
    check_model_choice(job.settings, task)
    model = load_model(job, (), task)
    pipeline, recipe = model.data.pipeline, model.recipe
    if not isinstance(pipeline, SpeechPipeline) or not isinstance(recipe, Transcriber):
        raise ConfigError(
            f"task={task} needs a speech recipe with a method transcribe(batch), and {type(recipe).__name__} has none."
        )
    device, precision = trainer.strategy.root_device, trainer.precision_plugin
    return Recognizer(recipe, pipeline, model.name, device=device, precision=precision, **options)


def _check_splits(settings: Settings, pipeline: SpeechPipeline, splits: Sequence[SpeechSplit]) -> None:
    for split in (split for split in splits if not split.copied_store):
        check_files_exist(split, pipeline.cache)
    for name in pipeline.splits.columns if "corpus.columns" in settings.given else ():
        require_column("corpus.columns", name, [split.manifest for split in splits])


def _unused(pipeline: SpeechPipeline, decoded: Sequence[SpeechSplit]) -> Iterator[str]:
    """Yield the keys that have no effect when these splits are decoded."""
    if not any(split.copied_store for split in decoded):
        yield "store"
    for role in ROLES:
        names = set(map(pipeline.splits.name, pipeline.splits.entries(role)))
        if names and names.isdisjoint(split.name for split in decoded):
            yield f"corpus.{role}"


def _digest(recognizer: Recognizer, settings: Settings) -> str:
    """Of all that decides the hypotheses, so that another model in the same folder starts afresh."""
    assert isinstance(recognizer.model, torch.nn.Module)
    tensors = (value for value in recognizer.model.state_dict().values() if isinstance(value, torch.Tensor))
    if not settings.ckpt_path:  # a vector that only training uses may be drawn anew at each load
        tensors = (tensor for tensor in tensors if tensor.ndim > 1)
    weights = list(map(tensor_digest, tensors))
    options = [dict(settings.recipe), settings.trainer["precision"], recognizer.pipeline.saved_inputs()]
    terms = getattr(recognizer.model, "terms", ())  # their file may have been edited
    return fingerprint([weights, options, terms, recognizer.pipeline.builder.degradation])
