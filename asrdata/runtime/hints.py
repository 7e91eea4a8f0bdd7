"""Overrides that a message offers, written so that they can be pasted into a shell."""

import re
import shlex


def typed(key: str, value: object) -> str:
    """Quote the value for Hydra's grammar, and then for the shell, where either needs it."""
    text = str(value)
    if not re.fullmatch(r"[\w/.+-]+", text, re.ASCII):
        text = '"' + text.replace('"', '\\"') + '"'
    return shlex.quote(f"{key}={text}")
