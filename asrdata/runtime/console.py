"""What the terminal shows."""

import json
import logging
import re
import shlex
import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from tqdm import tqdm

# Importing Lightning sets the level of its top logger, so those through which it advertises are named themselves.
_TALKATIVE = (
    *(f"{package}.utilities.rank_zero" for package in ("pytorch_lightning", "lightning_fabric", "lightning.pytorch")),
    *("pytorch_lightning", "lightning_fabric", "lightning_fabric.utilities.seed", "httpx", "httpx2"),
    *("lightning_fabric.utilities.distributed", "pytorch_lightning.accelerators.cuda"),
)
_ADVICE = (
    ".*LeafSpec",
    "Total length of",
    "Experiment logs directory",
    "The number of training batches",
    ".*in eval mode at the start",
    "Grad strides do not match",  # those of the CTC encoder differ only along axes of size 1
    "The `srun` command is available",
)


class _AboveBars(logging.StreamHandler):
    def emit(self, record: logging.LogRecord) -> None:
        stream = sys.stdout if record.levelno < logging.WARNING else sys.stderr
        label = "Warning: " if record.levelno == logging.WARNING else ""
        tqdm.write(f"{label}{self.format(record)}\n", stream, end="")  # in one piece, as the ranks share the stream
        stream.flush()  # or a kill would lose it


@contextmanager
def logging_beside_progress_bars() -> Iterator[None]:
    """Print log lines plainly and above any bar, without Lightning's advertisements and advice.

    The advice names Trainer arguments and DataLoaders, which a user of the command line never sees.
    """
    root = logging.getLogger()
    handlers, level = root.handlers, root.level
    root.handlers = [*(h for h in handlers if isinstance(h, logging.FileHandler)), _AboveBars()]
    root.setLevel(min(level, logging.INFO))
    for name in _TALKATIVE:
        logging.getLogger(name).setLevel(logging.WARNING)
    was_raising = logging.raiseExceptions
    logging.raiseExceptions = False  # on a full disk, each line would be a traceback
    try:
        with warnings.catch_warnings():
            for advice in _ADVICE:
                warnings.filterwarnings("ignore", advice)
            yield
    finally:
        root.handlers, logging.raiseExceptions = handlers, was_raising
        root.setLevel(level)


def aligned(lines: Mapping[str, str]) -> str:
    width = max(map(len, lines), default=0)
    return "\n".join(f"{label:<{width}}  {text}" for label, text in lines.items())


def typed(key: str, value: object) -> str:
    """Quote the value for Hydra's grammar, and then for the shell, where either needs it."""
    return shlex.quote(f"{key}={hydra_value(value)}")


def hydra_value(value: object) -> str:
    """Write a value in Hydra's grammar.

    >>> hydra_value({"a": ["x.csv", "été", "7", 7, None]})
    '{a:[x.csv,"été","7",7,null]}'
    """
    if isinstance(value, Mapping):
        return "{" + ",".join(f"{key}:{hydra_value(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return f"[{','.join(map(hydra_value, value))}]"
    if isinstance(value, bool | int | float | None):
        return json.dumps(value)
    if re.fullmatch(r"(?!(null|true|false|inf|nan|[\d_.+e-]+)$)[\w/.+-]+", text := str(value), re.ASCII | re.I):
        return text
    return '"' + text.replace('"', '\\"').replace("${", "\\${") + '"'
