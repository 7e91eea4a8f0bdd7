"""Loading from Hugging Face's hub or from a folder. None of a model's own code is run."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from asrdata.errors import ConfigError, DataError, import_extra


def load_pretrained(class_name: str, name: str, key: str = "recipe.pretrained", **options: Any) -> Any:
    """Call `from_pretrained` on a class in transformers. `key` is the setting that gave the name."""
    transformers = import_extra("transformers", "transformers")
    if not hasattr(transformers, class_name):
        raise ConfigError(f"{key}={name} needs a newer transformers: pip install --upgrade transformers")
    with _loading(name, key), quietly():
        return getattr(transformers, class_name).from_pretrained(_expanded(name), trust_remote_code=False, **options)


def read_settings(name: str, file: str, key: str = "recipe.pretrained") -> dict[str, Any]:
    """Return one of a model's JSON files, or nothing if the model has no such file."""
    hub = import_extra("transformers.utils", "transformers")
    with _loading(name, key):
        path = hub.cached_file(_expanded(name), file, _raise_exceptions_for_missing_entries=False)
        return dict(json.loads(Path(path).read_bytes())) if path else {}


@contextmanager
def quietly(warnings_too: bool = False) -> Iterator[None]:
    """Keep transformers' progress bars out of logs, and on request its warnings too."""
    logging = import_extra("transformers.utils.logging", "transformers")
    had_bars, verbosity = logging.is_progress_bar_enabled(), logging.get_verbosity()
    if hides_bars := had_bars and not sys.stderr.isatty():
        logging.disable_progress_bar()
    logging.set_verbosity(max(verbosity, logging.ERROR) if warnings_too else verbosity)
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if hides_bars:
            logging.enable_progress_bar()


def _expanded(name: str) -> str:
    return str(Path(name).expanduser()) if name.startswith("~") else name


@contextmanager
def _loading(name: str, key: str) -> Iterator[None]:
    is_path = name.startswith((".", "/", "~")) or name.count("/") > 1
    if is_path and not Path(_expanded(name)).is_dir():
        raise DataError(f"Cannot load {key}={name}: there is no such folder.")
    try:
        yield
    except (OSError, ValueError, TypeError, ImportError, RecursionError) as error:
        raise DataError(f"Cannot load {key}={name}: {str(error).strip().splitlines()[0]}") from None
