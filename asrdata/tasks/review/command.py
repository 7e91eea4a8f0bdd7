"""The command by which another task's results open in `task=review`."""

import logging
import shlex
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from asrdata.config.choices import group_defaults, packaged, packaged_choices
from asrdata.manifest.splits import ROLES
from asrdata.runtime.console import hydra_value
from asrdata.runtime.job import Job

log = logging.getLogger(__name__)

CORRECTIONS = "corrections.jsonl"
_OF_TRAINING = ("weights", "columns", "balance_by", "temperature")


def offer_manifest(job: Job, path: Path) -> None:
    """For a task that wrote a manifest. Its ids are its own, and so is the file of corrections."""
    keys = {"corpus.train": [path.absolute()], "corpus.corrections": path.absolute().with_name(CORRECTIONS)}
    _log(job, {"corpus": "manifest"} | keys)


def offer_scores(job: Job, path: Path, roles: Collection[str] = ROLES) -> None:
    """For a task that wrote about the rows of these roles. The command names the corpus, which may be shards."""
    corpus = {key: value for key, value in job.settings.public["corpus"].items() if key not in _OF_TRAINING}
    choices = packaged_choices("corpus")
    name = next((name for name in choices if choices[name]["_target_"] == corpus["_target_"]), "demo")
    defaults = packaged("config")["corpus"] | choices[name]
    if corpus.get("dev_fraction") or corpus.get("test_fraction"):
        roles = [*roles, "train"]
    corpus |= {role: [] for role in ROLES if role not in roles}
    corpus["corrections"] = corpus.get("corrections") or Path(CORRECTIONS).absolute()
    keys = {"task.scores": path.absolute(), "corpus": name}
    for key, value in corpus.items():
        if value != defaults.get(key) or (key in roles and value):
            is_known = key in {*defaults, *group_defaults("corpus")} and not isinstance(value, Mapping)
            keys[f"{'' if is_known else '++'}corpus.{key}"] = value
    if job.settings.features["_target_"] == packaged_choices("features")["precomputed"]["_target_"]:
        keys["features"] = "precomputed"
    _log(job, keys)


def _log(job: Job, keys: dict[str, Any]) -> None:
    keys |= {"cache_dir": job.settings.cache_dir} if job.settings.cache_dir else {}
    keys |= {"allow": list(job.settings.allow.names)} if job.settings.allow.names else {}
    words = ["asrdata", "task=review", *(f"{key}={hydra_value(value)}" for key, value in keys.items())]
    log.info("To listen to the rows and correct them:\n  %s", shlex.join(words))
