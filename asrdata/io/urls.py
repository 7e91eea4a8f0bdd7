"""Paths and URLs as text, and keeping the secrets in URLs out of everything that is written.

A URL is redacted as soon as it is read: its login and its query are swapped for markers, and kept in this
process's memory alone. Only the code that sends a request reveals them. The table is the process's, because
the command line is redacted before any `Fetcher` exists. A query's marker is its hash, so jobs cannot disturb each
other's. A login's marker is only its host, as a hash would give a weak password away, so each fetcher keeps its own.
"""

import hashlib
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from asrdata.errors import DataError
from asrdata.io.fetcher import active_fetcher, is_fetcher_active

_SCHEME = re.compile(r"[a-z][a-z0-9+.-]+://", re.IGNORECASE)
# A password may hold a slash or an @, but `host:8000/a@b` is a port and a path.
_LOGIN = re.compile(r"(?<=://)(?:[^\s/?]+|[^\s/?:@]+:(?!\d+/)[^\s@]+)@(?P<host>[^\s/?@]*)")
_QUERY_IN_TEXT = re.compile(r"(https?://[^\s?\"']+\?)((?:[^\s\"',\]]|,(?!\s|https?://))*[^\s\"',\].:;)])", re.I)
_MARKER = re.compile(r"redacted-[0-9a-f]{16}")
_SIGNED = re.compile(r"[?&][\w.-]*(sig|signature|token|credentials?|key|secret|password|auth|hmac)=", re.IGNORECASE)
_SIGNED_VALUE = re.compile(rf"(?P<name>{_SIGNED.pattern})[^\s&\"']+", re.IGNORECASE)
_LOGIN_MARKER = "redacted@"

secrets: dict[str, str] = {}  # marker -> what it stands for


def is_url(path: str | Path) -> bool:
    return isinstance(path, str) and "://" in path and _SCHEME.match(path) is not None


def are_mostly_urls(paths: Iterable[str]) -> bool:
    """Whether reading them is mainly waiting for a server.

    >>> are_mostly_urls(["a.wav", "b.wav", "s3://bucket/c.wav"]), are_mostly_urls(["s3://bucket/c.wav"])
    (False, True)
    """
    return sum(1 if is_url(path) else -1 for path in paths) > 0


def redacted(value: Any) -> Any:
    """Return a text, or nested lists and dicts of them, without the login and the query of any URL in it.

    >>> redacted("Cannot read https://me:word@host/a.tar")
    'Cannot read https://redacted@host/a.tar'
    """
    if isinstance(value, dict):
        return {redacted(key): redacted(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [redacted(item) for item in value]
    if not isinstance(value, str) or "://" not in value:
        return value
    text = _LOGIN.sub(rf"{_LOGIN_MARKER}\g<host>", value)
    text = _QUERY_IN_TEXT.sub(lambda found: found[1] + _marker(found[2]), text)
    return _SIGNED_VALUE.sub(r"\g<name>redacted", text)  # as in a database's URI


def without_secrets(cell: Any) -> Any:
    """Redact the cells of a user's table that are signed URLs or have a login. Any other URL is data, and stays."""
    if isinstance(cell, dict):
        return {key: without_secrets(item) for key, item in cell.items()}
    if isinstance(cell, list):
        return [without_secrets(item) for item in cell]
    return (
        redacted_url(cell)
        if is_url(cell) and " " not in cell and (_SIGNED.search(cell) or _LOGIN.search(cell))
        else cell
    )


def redacted_url(url: str) -> str:
    """Return the URL in a form that may be written down, and with which this process can still fetch it."""
    if not is_url(url):
        return url
    address, query = _split_query(url)
    if (login := _LOGIN.search(address)) and not login[0].startswith(_LOGIN_MARKER):
        marker = _LOGIN_MARKER + login["host"]
        secrets[marker] = active_fetcher().logins[marker] = login[0]
        address = address.replace(login[0], marker, 1)
    if query and (marker := _marker(query)) != query:
        secrets[marker], query = query, marker
    return f"{address}?{query}" if query else address


def current_logins() -> dict[str, str]:
    """Return the logins for a new fetcher: those of the job that makes it, or else a copy of the latest."""
    if is_fetcher_active():
        return active_fetcher().logins
    return {marker: login for marker, login in secrets.items() if marker.startswith(_LOGIN_MARKER)}


def seals_of(url: str) -> list[str]:
    """Return the keys of `secrets` that a redacted URL needs."""
    return [found[0] for found in (_LOGIN.search(url), _MARKER.search(url)) if found]


def revealed(url: str) -> str:
    """Undo `redacted_url`."""
    address, query = _split_query(url := redacted_url(url))
    try:
        address = _LOGIN.sub(lambda login: active_fetcher().logins.get(login[0]) or secrets[login[0]], address, count=1)
        return f"{address}?{secrets[query]}" if query else address
    except KeyError:
        raise DataError(f"{url} was saved without its login or signature. Give the whole URL again.") from None


def bare(path: str | Path) -> str:
    """Return a path as it is, and a URL with no trace of a login or a query."""
    if not is_url(path):
        return str(path)
    return _LOGIN.sub(r"\g<host>", _split_query(str(path))[0], count=1)


def name_of(path: str | Path) -> str:
    """Return the last name in a path or URL."""
    if not is_url(path):
        return Path(path).name
    name = bare(path).rstrip("/").rpartition("/")[2]
    return unquote(name) if is_http(str(path)) else name


def parent_of(path: str | Path) -> str:
    """Return the folder. That of a URL keeps the query, as a token may be good for a whole folder."""
    if not is_url(path):
        return str(Path(path).parent)
    address, query = _split_query(redacted_url(str(path)))
    return address.rstrip("/").rpartition("/")[0] + (f"?{query}" if query else "")


def joined(folder: str | Path | None, entry: str) -> str:
    """Return the absolute path or redacted URL of `entry`, which if relative starts from `folder`."""
    if is_url(entry):
        return unquote(entry[7:]) if entry.startswith("file://") else redacted_url(entry)
    entry = os.path.expanduser(entry)  # noqa: PTH111 (pathlib is slow, and this runs for each row)
    if folder is None or not is_url(folder) or entry.startswith("/"):
        start = os.path.expanduser(folder or ".")  # noqa: PTH111
        path = os.path.join(start, entry)  # noqa: PTH118
        return path if os.path.isabs(path) else str(Path(path).absolute())  # noqa: PTH117
    if str(folder).startswith("file://"):
        return joined(joined(None, str(folder)), entry)
    address, query = _split_query(redacted_url(str(folder)))
    address = address.rstrip("/")
    for step in entry.split("/"):
        if step == ".." and address.count("/") > 2:
            address = address.rpartition("/")[0]
        elif step not in ("", "."):
            address += f"/{step}"
    return redacted_url(f"{address}?{query}" if query and "?" not in entry else address)


def is_http(url: str) -> bool:
    return url[:8].lower().startswith(("http://", "https://"))


def _split_query(url: str) -> tuple[str, str]:
    """Other schemes have no queries: there, `?` is part of a name or a glob."""
    address, _, query = url.partition("?") if is_http(url) else (url, "", "")
    return address, query


def _marker(query: str) -> str:
    """Queries that differ get markers that differ, because a query may be what names the file."""
    return query if _MARKER.fullmatch(query) else f"redacted-{hashlib.sha256(query.encode()).hexdigest()[:16]}"
