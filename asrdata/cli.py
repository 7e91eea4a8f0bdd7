"""The command line: one ordinary Hydra app."""

import io
import logging
import math
import os
import re
import sys
import tempfile
from importlib import metadata
from pathlib import Path
from typing import Any

import hydra
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.experimental.callback import Callback
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from asrdata.config.choices import config_groups, describe_choice, packaged_choices, top_level_keys
from asrdata.config.compose import chosen_keys, override_keys
from asrdata.config.secrecy import redacted_override, scrub, share_secrets
from asrdata.config.settings import check_key, resolve
from asrdata.errors import AsrDataError, ConfigError
from asrdata.io import redacted
from asrdata.runtime.console import logging_beside_progress_bars
from asrdata.runtime.job import Job, calm_garbage_collector, global_rank, record_failure, run_job

log = logging.getLogger(__name__)
_OWN_CODE_OR_FILES = re.compile(r"^--config-|^-c[dnp]|_target_|searchpath")  # with which any key may exist
_is_running = False  # a user's own app that extends asrdata's config gets its callbacks too


class SweepTable(Callback):
    """Ends a sweep with its table, and with a failing status if any of its jobs failed."""

    def on_multirun_end(self, config: DictConfig, **kwargs: Any) -> None:
        if not _is_running or global_rank():
            return
        from asrdata.reports.sweep import report_sweep

        scrub(Path(config.hydra.sweep.dir, "multirun.yaml"), OmegaConf.to_container(config))
        if failures := report_sweep(Path(config.hydra.sweep.dir)):
            raise SystemExit(f"Error: {failures} of the sweep's jobs failed. The table gives the reasons.")


@hydra.main(version_base="1.3", config_path="pkg://asrdata.conf", config_name="config")
def _app(config: DictConfig) -> float | None:
    run = HydraConfig.get()
    folder = Path(run.runtime.output_dir)
    for file in folder.glob(f"{run.output_subdir}/*.yaml"):
        scrub(file, OmegaConf.to_container(config))
    try:
        loader, overrides = GlobalHydra.instance().config_loader(), run.overrides.task
        chosen = chosen_keys(loader, run.job.config_name, overrides, run.overrides.hydra)
        with logging_beside_progress_bars():  # a pretrained model's config may be downloaded
            settings = resolve(config, override_keys(overrides), Path(run.runtime.cwd), chosen)
        share_secrets()
        objective = run_job(Job(settings, folder))
        return math.inf if objective is None and run.mode == RunMode.MULTIRUN else objective
    except Exception as error:
        record_failure(folder, error)
        is_mistake = isinstance(error, AsrDataError)
        if run.mode == RunMode.MULTIRUN:
            # Raising would lose the other jobs' results. Optuna takes infinity for the worst, and crashes on NaN.
            log.error("Error: %s", redacted(str(error)), exc_info=not is_mistake)
            return math.inf
        if is_mistake:
            raise SystemExit(f"Error: {redacted(str(error))}") from None
        raise


def _check_override(override: str, is_packaged: bool) -> None:
    """Catch, before any job starts, what Hydra would answer with a traceback, its lexer's own words or nothing."""
    key, _, value = override.partition("=")
    group, name, *_ = *key.lstrip("+").split("."), ""
    if is_packaged and name and group in top_level_keys():
        check_key(group, name, is_added=key.startswith("+"))
    if key in config_groups() and value.lower() == "null":
        raise ConfigError(f"{override} is not a choice. Choose one of: {', '.join(packaged_choices(key))}.")
    if {"'", '"'} & set(value):
        return
    for what, example, is_there in (
        ("text beyond ASCII", "été", not value.isascii()),
        ("a brace range", "a-{0..7}.tar", re.search(r"\{\d+\.\.\d+\}", value)),
    ):
        if is_there:
            forms = f"\"{key}='{example}'\", or in a list \"{key}=['{example}']\""
            raise ConfigError(f"in {override}, {what} needs inner quotes: {forms}.")


def _print_help_of_choices(words: list[str]) -> bool:
    """Hydra's own help is the same whatever is chosen."""
    pairs = [word.partition("=")[::2] for word in words]
    chosen = [(group, name) for group, name in pairs if group != "experiment" and name in packaged_choices(group)]
    for group, name in chosen:
        print(describe_choice(group, name), end="\n\n")
    return bool(chosen)


def main() -> None:
    global _is_running
    _is_running = True
    if "--version" in sys.argv:
        print(f"asrdata {metadata.version('asrdata')}")
        return
    if {"--help", "-h"} & set(sys.argv) and _print_help_of_choices(sys.argv):
        return
    calm_garbage_collector()
    if isinstance(sys.stdout, io.TextIOWrapper):  # or a line that the terminal's encoding lacks would be lost
        sys.stdout.reconfigure(errors="backslashreplace")
    indexes = [index for index, word in enumerate(sys.argv) if index and "=" in word and not word.startswith("-")]
    is_packaged = not any(_OWN_CODE_OR_FILES.search(word) for word in sys.argv[1:])
    for index in indexes:
        sys.argv[index] = redacted_override(sys.argv[index])
        try:
            _check_override(sys.argv[index], is_packaged)
        except ConfigError as error:
            raise SystemExit(f"Error: {error}") from None
    share_secrets()
    if global_rank() == 0:
        _app()
        return
    # Under torchrun or SLURM every rank runs this app, and only rank 0 leaves an output folder.
    with tempfile.TemporaryDirectory() as folder:
        end = max(indexes, default=0) + 1
        sys.argv[end:end] = [f"hydra.run.dir='{folder}'", f"hydra.sweep.dir='{folder}{os.sep}sweep'"]
        _app()
