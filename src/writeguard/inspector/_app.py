"""The ASGI app: who may look, and which route answers."""

import ipaddress
import re
from collections.abc import Awaitable, Callable, MutableMapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import parse_qsl

import anyio.to_thread
from anyio import CapacityLimiter
from anyio.lowlevel import RunVar

from .. import GuardClosed, StateError, WriteGuard
from .._values import arguments
from ._lock_tables import bad_filter, tables
from ._page import content_policy, live_page, page_without_a_table
from ._source import Source, table_of
from ._view import Query, view_of

Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]

_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([^:\[\]]+))(?::\d*)?")
_HTML = "text/html; charset=utf-8"

# The inspector has threads of its own. When it is needed most, the host's pool is full of threads that wait for a lock.
_threads = RunVar[CapacityLimiter]("writeguard inspector")


class _Reply(NamedTuple):
    status: int
    text: str
    media_type: str = "text/plain; charset=utf-8"


class Inspector:
    """A read-only ASGI app to mount under any prefix. `/` is a live page, and `/snapshot.json` is the data.

    Args:
        guard: The guard to show.
        allow_remote: Answer others than this machine. Put your own authentication before it.

    Example:
        app = FastAPI()
        app.mount("/locks", Inspector(guard))
    """

    def __init__(self, guard: WriteGuard, *, allow_remote: bool = False) -> None:
        if not isinstance(guard, WriteGuard):
            raise arguments.wrong_type("guard", "a WriteGuard", guard)
        self._source = Source(partial(table_of, guard))
        self._allow_remote = arguments.flag(allow_remote, "allow_remote")

    @classmethod
    def _of(cls, source: Source) -> "Inspector":
        inspector = cls.__new__(cls)
        inspector._source, inspector._allow_remote = source, False
        return inspector

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            # This runs in a thread, since a large snapshot would stall the host's event loop.
            if _threads.get(None) is None:
                _threads.set(CapacityLimiter(4))
            await _send(await anyio.to_thread.run_sync(self._answer, scope, limiter=_threads.get()), scope, send)
        elif scope["type"] == "websocket":
            await send({"type": "websocket.close"})
        elif scope["type"] == "lifespan":
            for _ in ("startup", "shutdown"):
                await send({"type": (await receive())["type"] + ".complete"})

    def _answer(self, scope: Message) -> _Reply:
        if not (self._allow_remote or _is_local(scope)):
            return _Reply(403, "The inspector answers only on localhost, unless it is made with allow_remote=True.")
        route = _route(scope)
        if route not in ("", "/", "/snapshot.json"):
            return _Reply(404, "The inspector has / and /snapshot.json.")
        if scope["method"] not in ("GET", "HEAD"):
            return _Reply(405, "The inspector is read-only.")
        return self._json(scope) if route == "/snapshot.json" else self._page(scope)

    def _json(self, scope: Message) -> _Reply:
        try:
            guard, query = self._source.table().guard, _query(scope)
            only = query.filter(guard.style)
            snapshot = guard.snapshot(query.path, agent=only.agent, children=only.children)
        except (GuardClosed, StateError) as error:
            return _Reply(503, str(error))
        except ValueError as error:
            return _Reply(400, str(error))
        return _Reply(200, snapshot.to_json(), "application/json")

    def _page(self, scope: Message) -> _Reply:
        query = Query()
        try:
            with suppress(ValueError):  # The page says below what is wrong with it.
                query = _query(scope)
            table = self._source.table()
            try:
                status, contents = 200, tables(view_of(self._source, table, _query(scope)), table, has_links=True)
            except ValueError as error:
                status, contents = 400, bad_filter(str(error))
        except (GuardClosed, StateError) as error:
            return _Reply(503, page_without_a_table(str(error), query), _HTML)
        return _Reply(status, live_page(table, contents, query), _HTML)


def _query(scope: Message) -> Query:
    fields = dict(parse_qsl(scope.get("query_string", b"").decode(), errors="strict"))
    return Query._make(map(fields.get, Query._fields))


def _route(scope: Message) -> str:
    path, prefix = str(scope["path"]), str(scope.get("root_path", "")).rstrip("/")
    return path[len(prefix) :] if (path + "/").startswith(prefix + "/") else path


def _is_local(scope: Message) -> bool:
    """Check the client and the Host header. Another site can point its own name at 127.0.0.1, and use your browser."""
    hosts = [value.decode("latin-1").lower() for name, value in scope["headers"] if name == b"host"]
    match = _HOST.fullmatch(hosts[0]) if len(hosts) == 1 else None
    if match is None:
        return False
    host = (match[1] or match[2]).removesuffix(".")
    # Browsers never ask the DNS for a name under localhost.
    return _is_client_here(scope) and (f".{host}".endswith(".localhost") or _is_loopback(host))


def _is_client_here(scope: Message) -> bool:
    client, server = scope.get("client"), scope.get("server")
    if client and client[0]:
        return _is_loopback(client[0])
    # On a Unix socket, the client has no address, and the server has a file's name or none.
    return not server or (server[1] is None and Path(server[0]).is_socket())


def _is_loopback(text: str) -> bool:
    try:
        address = ipaddress.ip_address(text)
    except ValueError:
        return False
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


async def _send(reply: _Reply, scope: Message, send: Send) -> None:
    body = reply.text.encode()
    headers = {
        "content-type": reply.media_type,
        "content-length": str(len(body)),
        "content-security-policy": content_policy(),
        "x-content-type-options": "nosniff",
        "cache-control": "no-store",
        "allow": "GET, HEAD",
    }
    encoded = [(name.encode(), value.encode()) for name, value in headers.items()]
    await send({"type": "http.response.start", "status": reply.status, "headers": encoded})
    await send({"type": "http.response.body", "body": b"" if scope["method"] == "HEAD" else body})
