"""Sealing the URLs in a job's settings, so that no login or signature is ever written down."""

import json
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from asrdata.storage import is_url, redacted, sealed
from asrdata.storage.urls import revealed, secrets

SEALED_GROUPS = ("corpus", "augment", "task")  # whose URLs asrdata itself fetches
_VARIABLE = "ASRDATA_SEALED"
_URL_IN_OVERRIDE = re.compile(r"""(?<=')\w+://[^']*|(?<=")\w+://[^"]*|\w+://[^\s,\]}'"]*""")


def sealed_override(override: str) -> str:
    """Seal an override before Hydra sees it, as Hydra prints and saves overrides."""
    is_fetched = override.lstrip("+").partition(".")[0] in SEALED_GROUPS
    return _URL_IN_OVERRIDE.sub(lambda url: sealed(url[0]), override) if is_fetched else override


def sealed_values(value: Any) -> Any:
    return _each_url(value, sealed)


def revealed_values(value: Any) -> Any:
    """For a user's own class, which sends its own requests."""
    return _each_url(value, lambda url: revealed(url) if "redacted" in url else url)


def share_secrets() -> None:
    """Exchange them with the environment, which is how ranks and a launcher's jobs come by them."""
    secrets.update(json.loads(os.environ.get(_VARIABLE, "{}")) | secrets)
    if secrets:
        os.environ[_VARIABLE] = json.dumps(secrets)


def scrub(*files: Path) -> None:
    """Redact Hydra's copies of a config, in which a user's own file may have put a URL."""
    for file in files:
        with suppress(FileNotFoundError):
            if (clean := redacted(text := file.read_text(encoding="utf-8"))) != text:
                file.write_text(clean, encoding="utf-8")


def _each_url(value: Any, change: Any) -> Any:
    if isinstance(value, dict):
        return {key: _each_url(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [_each_url(item, change) for item in value]
    return change(value) if is_url(value) else value
