"""What the terminal shows."""

import logging
import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from tqdm import tqdm

# Where `lightning` is installed too, it takes over the logger through which `pytorch_lightning` advertises.
_TALKATIVE = ("pytorch_lightning", "lightning_fabric", "lightning.pytorch.utilities.rank_zero", "httpx", "httpx2")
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
        tqdm.write(f"{self.format(record)}\n", stream, end="")  # in one piece, as the ranks share the stream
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
