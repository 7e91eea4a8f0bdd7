"""The errors that a user's mistake raises. The command line prints them without a traceback."""

from collections.abc import Collection
from difflib import get_close_matches
from importlib import import_module
from types import ModuleType


class AsrDataError(Exception):
    """Base of every error that names a user's file or key and the remedy."""


class ConfigError(AsrDataError):
    """A setting is unknown, out of range or at odds with another."""


class DataError(AsrDataError):
    """A file is missing, damaged or not in the expected format."""


class AbsentError(DataError):
    """A split's files are not on this machine at all, so a copied store may stand in for them."""


class ItemError(DataError):
    """One utterance that cannot be used. `kind` is how `task=check` files it."""

    def __init__(self, message: str, kind: str = "unreadable_audio") -> None:
        super().__init__(message)
        self.kind = kind


class ResumeError(AsrDataError):
    """A checkpoint does not belong to the data that it is resumed with."""


def suggest(word: str, known: Collection[str]) -> str:
    """Return a sentence that offers the closest of `known`, or nothing if none is close."""
    close = get_close_matches(word, list(known), n=1)
    return f" Did you mean {close[0]!r}?" if close else ""


def check_choice(key: str, value: object, choices: Collection[object]) -> None:
    if value not in list(choices):
        raise ConfigError(f"{key}={value} is not one of: {', '.join(map(str, choices))}.")


def check_range(key: str, value: float | None, low: float, high: float = float("inf")) -> None:
    """Require `low <= value <= high`. None, which switches a setting off, passes."""
    if value is not None and not low <= value <= high:
        bounds = f"at least {low:g}" if high == float("inf") else f"between {low:g} and {high:g}"
        raise ConfigError(f"{key}={value} must be {bounds}.")


def check_positive(key: str, value: float | None) -> None:
    if value is not None and not 0 < value < float("inf"):
        raise ConfigError(f"{key}={value} must be a number above 0.")


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say which extra brings it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise ConfigError(
            f"{module} cannot be imported ({error}). Install the extra asrdata[{extra}]: "
            f'in a checkout, pip install ".[{extra}]".'
        ) from None


def import_torchaudio() -> ModuleType:
    """Import it only where it is used: a build that does not match torch's fails in any of several ways."""
    try:
        return import_module("torchaudio")
    except (ImportError, OSError, RuntimeError) as error:
        raise ConfigError(
            f"torchaudio cannot be imported ({error}). Install the release that matches your torch."
        ) from None
