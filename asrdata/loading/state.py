"""The loader state in checkpoints: a position, and fingerprints of what it is a position in."""

import logging
from dataclasses import dataclass
from typing import Any

from asrdata.errors import ResumeError
from asrdata.loading.position import Position

log = logging.getLogger(__name__)

FORMAT_VERSION = 1


@dataclass(frozen=True)
class StateFormat:
    """`identity` has the keys `corpus`, `tokenizer`, `batching` and `selection`."""

    identity: dict[str, Any]
    on_change: str = "error"

    def save(self, position: Position) -> dict[str, Any]:
        legs = [list(leg) for leg in position.legs]
        return {"version": FORMAT_VERSION, "epoch": position.epoch, "legs": legs, "identity": self.identity}

    def restore(self, state: dict[str, Any]) -> Position:
        if state.get("version") != FORMAT_VERSION:
            raise ResumeError("The checkpoint's loader state is from a newer asrdata, or damaged. Upgrade asrdata.")
        position = Position(state["epoch"], tuple((ranks, steps) for ranks, steps in state["legs"]))
        if not (changed := differences(state["identity"], self.identity)):
            return position
        problem = f"Since the checkpoint was saved, {' and '.join(changed)} changed."
        if self.on_change != "new_epoch":
            raise ResumeError(f"{problem} Undo that, or set resume.on_change=new_epoch to start a new epoch.")
        fresh = Position(position.epoch + bool(position.legs))
        log.warning("%s Starting afresh with epoch %d.", problem, fresh.epoch)
        return fresh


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
        changed.append("the batching (the filters, or the features' frame counts)")
    return changed
