"""Work for an engine, in a module that a worker can import without torch."""

import logging
import os
import signal
from pathlib import Path

from asrdata.core.engine import Done, Stage, worker_device
from asrdata.errors import DataError


class Squares:
    """`fatal` kills its worker, once or always, and `bad` is a bad file. Each opening in a worker leaves a note."""

    def __init__(self, folder, fatal=None, always=False, bad=None):
        self.folder, self.fatal, self.always, self.bad = Path(folder), fatal, always, bad

    def __setstate__(self, state):
        vars(self).update(state)
        self.note("opened")

    def note(self, name):
        with (self.folder / name).open("a") as file:
            print(f"{os.getpid()}@{os.environ.get('CUDA_VISIBLE_DEVICES')}", file=file)
        return len((self.folder / name).read_text().split())

    def __call__(self, numbers, report):
        self.note("bundles")
        for number in numbers:
            if number == self.fatal and (self.note("deaths") == 1 or self.always):
                os.kill(os.getpid(), signal.SIGKILL)
            if number == self.bad:
                self.note("refusals")
                logging.getLogger("asrdata.work").warning("Looking at %d.wav", number)
                raise DataError(f"{number}.wav is junk.")
            report(Done(60, (number, number**2, os.getpid(), worker_device())))


def squares(engine, folder, count=20, model=None, **options):
    """Return each number's square, process and device."""
    Path(folder).mkdir(exist_ok=True)
    work, found = Squares(folder, **options), {}
    stage = Stage(
        description="Squaring",
        work=work,
        chunks=range(count),
        sizes=[60] * count,
        name="{}.wav".format,
        model=model,
    )
    engine.run(stage, lambda result: found.update({result[0]: result[1:]}))
    return found
