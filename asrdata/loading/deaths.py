"""What to say when a loader's worker dies."""

import re

from asrdata.errors import AsrDataError

_DEATH = re.compile(r"DataLoader worker \(pid.*?\) (?:is killed by signal: (?P<signal>[\w ]+)|exited unexpectedly)")


def worker_death(error: BaseException) -> AsrDataError | None:
    """Return the error for users, if this is torch's for a dead worker. Its signal handler raises that anywhere."""
    found = [match for one in (error, error.__cause__, error.__context__) if (match := _DEATH.search(str(one)))]
    if not isinstance(error, RuntimeError) or not found:
        return None
    signal = next(filter(None, (match["signal"] for match in found)), "Killed").strip()
    if signal == "Bus error":
        cause = "Shared memory is probably full: enlarge /dev/shm (--shm-size in Docker), or lower loader.num_workers."
    elif signal in ("Killed", "Terminated"):
        cause = (
            "If nobody stopped it, the machine ran out of memory: lower loader.num_workers, loader.prefetch_batches "
            "or the batch size."
        )
    else:
        cause = "A decoder or a transform crashed. task=check decodes every file, and loader.num_workers=0 shows where."
    how = f"was killed ({signal})" if any(match["signal"] for match in found) else "was killed or ended by itself"
    return AsrDataError(f"A loader worker {how}. {cause}")
