"""What would still stop a run once the bad rows are excluded. It runs the run's own checks, and collects them."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from asrdata.allow import Allowed
from asrdata.errors import AsrDataError
from asrdata.manifest.splits import ROLES, Exclusions
from asrdata.pipelines.speech import checks, leaks
from asrdata.pipelines.speech.pipeline import SpeechPipeline
from asrdata.pipelines.speech.rows import SpeechSplit
from asrdata.tasks.check.rows import CheckedRow, Problem
from asrdata.text.none import NoTokenizer

Rebuild = Callable[..., SpeechPipeline]  # from the components that are to differ


class _Collecting(Allowed):
    def __init__(self, allowed: Allowed) -> None:
        super().__init__(allowed.names)
        self.problems: list[Problem] = []

    def require(self, risk: str, problem: str) -> None:
        if risk not in self.names:
            self.problems.append(Problem(kind=risk, split="", message=self.refusal(risk, problem)))


def dry_run(pipeline: SpeechPipeline, rebuild: Rebuild, rows: list[CheckedRow], bad: set[str]) -> list[Problem]:
    """It also moves the rows that the run would hold out into `dev` and `test`."""
    if {row.split for row in rows} - {row.split for row in rows if row.utterance.id not in bad}:
        return []  # a split would be empty, which its errors explain
    allow, known = _Collecting(pipeline.allow), pipeline.splits.exclusions
    splits = replace(pipeline.splits, exclude=Exclusions(known.everywhere | bad, known.training))
    try:
        run = rebuild(splits=splits, allow=allow)
        if not all(split.manifest.has_text.any() for split in run.opened(ROLES)):
            run = rebuild(splits=splits, allow=allow, tokenizer=NoTokenizer())
        if too_long := list(_too_long(run)):
            return too_long + dry_run(pipeline, rebuild, rows, bad | {problem.id for problem in too_long})
        _hold_out(rows, run)
        for role in leaks.SCORED:
            leaks.check_references(run, role)
            leaks.check_not_in_history(run, role)
        if run.entries("train"):
            allow.problems += _shared(run) if "shared_audio" not in allow.names else ()
            checks.check_training_rows(run)
            leaks.check_training_lists(run)
            run.vocabulary.check_labels(run.planning)
            run.languages.of_training()
    except AsrDataError as error:
        allow.problems.append(Problem(kind="stops_training", split="", message=str(error)))
    return allow.problems


def _hold_out(rows: list[CheckedRow], run: SpeechPipeline) -> None:
    """A row may end up in no split, as one that is excluded from training only does."""
    if held_out := run.splits.held_out():
        entries = dict.fromkeys(run.entries("train"), "train") | held_out
        roles = {name: role for e, role in entries.items() for name in run.opener.split(e).manifest.ids.texts()}
        for row in rows:
            if row.is_training and (role := roles.get(row.utterance.id)) != "train":
                row.split, row.is_training = role or row.split, False


def _too_long(run: SpeechPipeline) -> Iterator[Problem]:
    for role in filter(run.entries, ("train", "dev")):  # a long test row is scored in windows
        for split, row, problem in checks.long_rows(run, role):
            yield _problem("too_long", split, row, f"it {problem}")


def _shared(run: SpeechPipeline) -> Iterator[Problem]:
    for role in leaks.SCORED:
        for split, row, twin, number in leaks.shared_rows(run, role):
            yield _problem("shared_audio", twin, number, f"its audio is evaluated as {split.id(row)} in {split.name}")


def _problem(kind: str, split: SpeechSplit, row: int, message: str) -> Problem:
    return Problem(
        kind=kind, split=split.name, id=split.id(row), file=str(split.manifest.location(row)), message=message
    )
