"""The loader state in checkpoints: a position, and fingerprints of what it is a position in."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from asrdata.batching.planner import ResumeSegment
from asrdata.errors import ResumeError

log = logging.getLogger(__name__)
FORMAT_VERSION = 2  # 1 lacks `windowed`


@dataclass(frozen=True)
class Position:
    """An epoch, and its resume segments: each is a world size, and the steps that were taken with it."""

    epoch: int = 0
    segments: tuple[ResumeSegment, ...] = ()

    @property
    def step(self) -> int:
        return sum(steps for _, steps in self.segments)

    def at(self, epoch: int, step: int, world_size: int) -> "Position":
        """Return the position of a run that began here and has reached `step` of `epoch`."""
        start = self if epoch == self.epoch and step >= self.step else Position(epoch)
        segments, steps = start.segments, step - start.step
        if segments and segments[-1][0] == world_size:
            segments, steps = segments[:-1], segments[-1][1] + steps
        return Position(epoch, (*segments, (world_size, steps)) if steps else segments)


class StateFormat:
    """`identify` gives, for a plan that is windowed or not, `corpus`, `tokenizer`, `batching` and `selection`.

    Unless `windowed` is given, a run resumes with the kind of plan that it began with, wherever its shards are now.
    `adopt` gets a saved identity before that is compared, and takes from it what the settings left open.
    """

    def __init__(
        self,
        identify: Callable[[bool], dict[str, Any]],
        adopt: Callable[[dict[str, Any]], None],
        on_change: str,
        *,
        windowed: bool | None,
        by_default: bool,
    ) -> None:
        self._identify, self._adopt, self._on_change, self._asked = identify, adopt, on_change, windowed
        self.identities: dict[bool, dict[str, Any]] = {}
        self.windowed = by_default if windowed is None else windowed

    @property
    def identity(self) -> dict[str, Any]:
        return self._identity(self.windowed)

    def save(self, position: Position) -> dict[str, Any]:
        saved = {"epoch": position.epoch, "legs": [list(segment) for segment in position.segments]}
        return {"version": FORMAT_VERSION, **saved, "windowed": self.windowed, "identity": self.identity}

    def restore(self, state: dict[str, Any]) -> Position:
        if state.get("version") not in (1, FORMAT_VERSION):
            raise ResumeError("The checkpoint's loader state is from a newer asrdata, or damaged. Upgrade asrdata.")
        position = Position(state["epoch"], tuple((ranks, steps) for ranks, steps in state["legs"]))
        was_windowed = bool(state.get("windowed"))
        self._adopt(state["identity"])
        changed = differences(state["identity"], self._identity(was_windowed))
        if self._asked not in (None, was_windowed):
            changed.append(f"the batching (windowed: {was_windowed} -> {self._asked})")
        if not changed:
            if self.windowed and not was_windowed:
                log.warning(
                    "The run began without windows and resumes so, which may fetch a chunk for every row. To start "
                    "a windowed epoch instead, set batching.windowed=true resume.on_change=new_epoch."
                )
            self.windowed = was_windowed
            return position
        problem = f"Since the checkpoint was saved, {' and '.join(changed)} changed."
        if self._on_change != "new_epoch":
            raise ResumeError(f"{problem} Undo that, or set resume.on_change=new_epoch to start a new epoch.")
        fresh = Position(position.epoch + bool(position.segments))
        log.warning("%s Starting anew with epoch %d.", problem, fresh.epoch)
        return fresh

    def _identity(self, windowed: bool) -> dict[str, Any]:
        if windowed not in self.identities:
            self.identities[windowed] = self._identify(windowed)
        return self.identities[windowed]


def differences(before: dict[str, Any], after: dict[str, Any]) -> list[str]:
    """Name what differs between two identities, as phrases."""
    changed = []
    for name in (name for name in before if name != "selection" and before[name] != after.get(name)):
        old, new = before[name], after.get(name)
        if isinstance(old, dict) and isinstance(new, dict):
            keys = [key for key in old | new if old.get(key) != new.get(key)]
            details = (f"{key}: {old.get(key, 'default')} -> {new.get(key, 'default')}" for key in keys)
            name += f" ({', '.join(details)})"
        changed.append(f"the {name}")
    # The selection follows from the rest too, so it is news only where nothing else changed.
    if not changed and before.get("selection") != after.get("selection"):
        changed.append("the batching (the filters, the features' frame counts, or the rows' chunks or groups)")
    return changed
