"""The web server. It listens on the loopback address, and answers only requests that have its token."""

import asyncio
import io
import secrets
import socket
import threading
from collections.abc import Awaitable, Callable
from functools import cache, partial
from typing import Any

import soundfile
from aiohttp import web

from asrdata.errors import AsrDataError, ConfigError
from asrdata.io import redacted
from asrdata.pipelines.speech.pipeline import SpeechPipeline
from asrdata.reports.listening import RATE, samples_of
from asrdata.reports.page import render_page
from asrdata.reports.results import finite_or_null
from asrdata.tasks.review.browsing import Browser
from asrdata.tasks.review.decisions import Conflict, Decision, Decisions
from asrdata.tasks.review.index import RowIndex
from asrdata.tasks.review.rarest import corpus_frequencies, rarest
from asrdata.tasks.review.row import describe_row

_HOSTS = ("127.0.0.1", "localhost")  # with any port, as an SSH tunnel may have another
_PIECE_SECONDS = 60  # of a longer row, sent at once
_MAX_REQUEST_BYTES = 900_000  # so that a saved line can be read back
_HEADERS = {
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}

Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]


def listening(port: int) -> socket.socket:
    try:
        return socket.create_server((_HOSTS[0], port))
    except OSError as error:
        raise ConfigError(f"task.port={port}: {error.strerror}. Choose another, or 0 for a free one.") from None


class Server:
    """A request names a row by its position, and never by a path. The work is done in threads."""

    def __init__(self, pipeline: SpeechPipeline, index: RowIndex, decisions: Decisions) -> None:
        self._pipeline, self._index, self._decisions = pipeline, index, decisions
        self._browser, self._lock = Browser(index, decisions), threading.Lock()
        self._frequencies = cache(partial(corpus_frequencies, index, pipeline.cache))
        self._token = secrets.token_urlsafe(24)

    def app(self) -> web.Application:
        app = web.Application(middlewares=[self._guard], client_max_size=_MAX_REQUEST_BYTES)
        app.router.add_get("/", self._page)
        app.router.add_get("/rows", partial(self._browse, self._browser.page))
        app.router.add_get("/charts", partial(self._browse, self._browser.charts))
        app.router.add_get("/rarest", self._rarest)
        app.router.add_get("/row", self._show)
        app.router.add_post("/row", self._save)
        app.router.add_get("/audio", self._audio)
        return app

    def address(self, port: int) -> str:
        return f"http://{_HOSTS[0]}:{port}/?token={self._token}"

    def serve(self, listener: socket.socket, on_ready: Callable[[str], None]) -> None:
        """Return on SIGINT or SIGTERM."""
        address = self.address(listener.getsockname()[1])
        web.run_app(self.app(), sock=listener, print=lambda _: on_ready(address), access_log=None, shutdown_timeout=2)

    @web.middleware
    async def _guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        host = request.headers.get("Host", "")
        token = request.query.get("token", "").encode(errors="replace")
        if host.partition(":")[0] not in _HOSTS or request.headers.get("Origin", f"http://{host}") != f"http://{host}":
            response: web.StreamResponse = web.Response(status=403, text="Other hosts and origins are refused.")
        elif not secrets.compare_digest(token, self._token.encode()):
            response = web.Response(status=403, text="Open the address that asrdata printed. Each start has a new one.")
        else:
            try:
                response = await handler(request)
            except AsrDataError as error:
                response = web.Response(status=422, text=redacted(str(error)).encode(errors="replace").decode())
            except (ValueError, KeyError, TypeError, RecursionError) as error:
                response = web.Response(status=400, text=f"The request is malformed: {error!a}")
        response.headers.update(_HEADERS)
        return response

    async def _answer(self, work: Callable[..., Any], *arguments: Any) -> web.Response:
        def locked() -> Any:
            with self._lock:
                self._decisions.refresh()
                return finite_or_null(work(*arguments))

        answer = await asyncio.to_thread(locked)
        return web.json_response(answer, status=409 if answer.get("conflict") else 200)

    def _position(self, request: web.Request) -> int:
        if not 0 <= (position := int(request.query["row"])) < len(self._index):
            raise ConfigError(f"There is no row {position}.")
        return position

    def _row(self, position: int) -> dict[str, Any]:
        described = describe_row(self._index, self._decisions, position)
        return described | self._browser.cells(position) | {"counts": self._decisions.counts()}

    async def _page(self, request: web.Request) -> web.Response:
        names = ", ".join(split.name for split in self._index.rows.splits)
        values = {"names": names, "path": self._decisions.path, "piece_seconds": _PIECE_SECONDS}
        page = render_page("tasks/review/review.html", nonce=secrets.token_urlsafe(), **values)
        return web.Response(body=page.encode(errors="replace"), content_type="text/html", charset="utf-8")

    async def _browse(self, work: Callable[..., Any], request: web.Request) -> web.Response:
        return await self._answer(work, request.query)

    async def _show(self, request: web.Request) -> web.Response:
        return await self._answer(self._row, self._position(request))

    async def _rarest(self, request: web.Request) -> web.Response:
        return await self._answer(rarest, await asyncio.to_thread(self._frequencies), self._index, self._decisions)

    async def _save(self, request: web.Request) -> web.Response:
        position, body = self._position(request), await request.json()
        decision, seen = _decision(body["decision"]), _decision(body["seen"])

        def save() -> dict[str, Any]:
            try:
                self._decisions.save(position, decision, seen)
            except Conflict:
                return self._row(position) | {"conflict": True}
            return self._row(position)

        return await self._answer(save)

    async def _audio(self, request: web.Request) -> web.Response:
        split, row = self._index.locate(self._position(request))
        start = max(int(request.query.get("piece", 0)), 0) * _PIECE_SECONDS
        samples = await asyncio.to_thread(samples_of, self._pipeline, split, row, start, _PIECE_SECONDS)
        soundfile.write(file := io.BytesIO(), samples.clip(-1, 1), RATE, "PCM_16", format="WAV")
        return web.Response(body=file.getvalue(), content_type="audio/wav")


def _decision(sent: Any) -> Decision:
    if not (isinstance(sent["text"], str | None) and isinstance(sent["exclude"], bool)):
        raise TypeError("a decision has a text or null, and true or false")
    return {"text": sent["text"], "exclude": sent["exclude"]}
