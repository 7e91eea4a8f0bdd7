"""Scoring the dev and test splits, and writing down what was said."""

import json
import logging
from typing import Any

from pytorch_lightning import LightningModule, Trainer
from tabulate import tabulate

from asrdata.datamodules import DataModule
from asrdata.datamodules.ranks import gather
from asrdata.runtime.job import Job
from asrdata.runtime.trainer import checking_trainer_settings

log = logging.getLogger(__name__)

_SHOWN = ("slot_type_f1", "slot_value_cer", "wer", "cer", "word_errors", "words", "perplexity", "loss", "utterances")


def score(job: Job, trainer: Trainer, recipe: LightningModule, data: DataModule) -> dict[str, Any]:
    """Return `splits` and `objective`, the latter from the dev splits together and never from a test split.

    A recipe of a user's own, which has no `scores`, is reported by what it logs.
    """
    splits: dict[str, Any] = {}
    transcripts: dict[tuple[str, str], dict[str, str]] = {}
    objective = None
    for role, run in (("dev", trainer.validate), ("test", trainer.test)):
        with checking_trainer_settings():
            logged = run(recipe, datamodule=data, verbose=False) if data.pipeline.splits.entries(role) else None
        if logged:
            splits |= getattr(recipe, "scores", {role: logged[0]})
            for rows in gather(getattr(recipe, "transcripts", [])):
                transcripts |= {(row["split"], row["id"]): row for row in rows}
            if role == "dev":
                objective = getattr(recipe, "dev_objective", logged[0].get("dev/objective"))
    if trainer.is_global_zero and splits:
        columns = [name for name in _SHOWN if any(name in scores for scores in splits.values())]
        rows = [[name, *(scores.get(column) for column in columns)] for name, scores in splits.items()]
        log.info("%s", tabulate(rows, ["split", *columns], floatfmt=".4f", disable_numparse=[0]))
    if trainer.is_global_zero and transcripts:
        with (job.folder / "hypotheses.jsonl").open("w", encoding="utf-8") as file:
            file.writelines(json.dumps(transcripts[key], ensure_ascii=False) + "\n" for key in sorted(transcripts))
    return {"objective": objective, "splits": splits}
