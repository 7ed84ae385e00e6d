"""A collaborative JSON document over WebSockets. From a checkout:

    pip install ".[server]" && python docs/examples/document_server.py

Connect to ws://127.0.0.1:8000/ws?agent=alice and send the messages below as JSON. Or GET /document, and send its ETag
back as If-Match to PATCH /document?agent=alice. /locks/ is the inspector. There is no login: add yours where `agent`
is read.

An object in an array is named by its `id`, as in /todo/id=7, both to lock it and in a patch.

With `--table locks.db --workers 4`, four processes serve the document, which is then kept beside that table.
"""

import argparse
import math
import re
import sqlite3
import threading
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlsplit

import anyio
import anyio.to_thread
import jsonpatch
import jsonpointer
import msgspec
import uvicorn
from anyio.abc import TaskGroup
from anyio.streams.memory import MemoryObjectSendStream
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Mount, Route, WebSocketRoute
from starlette.websockets import WebSocket, WebSocketDisconnect

from writeguard import (
    Connection,
    JsonPointers,
    Lagged,
    LockConflict,
    Owner,
    Stale,
    Unavailable,
    WriteGuard,
    WriteGuardError,
)
from writeguard.inspector import Inspector
from writeguard.patches import footprint
from writeguard.state import SharedTable

MAX_BYTES = 1_000_000
MAX_DEPTH = 100
MAX_COPIES = 4  # in one patch, since each can double the document
MAX_WAITS = 16  # of one client
SERVICE_RESTART = 1012  # the code with which uvicorn closes each WebSocket when it shuts down
START = {"title": "Untitled", "sections": {"intro": "", "body": ""}, "todo": []}


class Envelope(msgspec.Struct, kw_only=True):
    id: int | str | None = None  # comes back in the reply


class Message(Envelope, tag=str.lower, forbid_unknown_fields=True):
    pass


class Lock(Message):  # {"type": "lock", "paths": ["/title"]}
    paths: list[str]
    note: str = ""
    key: str | None = None
    wait: Annotated[float, msgspec.Meta(ge=0, le=600)] = 0  # seconds, during which the holders hear that it is wanted
    since: int | None = None  # refuse the lock if its paths have been written since this stamp


class Unlock(Message):
    token: int


class Renew(Message):  # the heartbeat
    pass


class Adopt(Message):  # after a reconnect
    pass


class Patch(Message):  # {"type": "patch", "patch": [{"op": "replace", "path": "/title", "value": "Hi"}]}
    patch: list[Any]
    token: int | None = None  # refuse the patch unless this very lock covers it
    since: int | None = None  # with a stamp it needs no lock, and is refused if what it touches has been written since


DECODER = msgspec.json.Decoder(Lock | Unlock | Renew | Adopt | Patch)
BAD_PATCH = (jsonpatch.JsonPatchException, jsonpointer.JsonPointerException, LookupError, TypeError)
REFUSALS = (WriteGuardError, msgspec.DecodeError, ValueError, RecursionError, *BAD_PATCH)
STATUS_OF = {Stale: 412, LockConflict: 423, Unavailable: 503}


class Store:
    """The document, and its latest patches, from which each worker tells its own clients."""

    def __init__(self, file: str) -> None:
        self.mutex = threading.RLock()
        self.database = sqlite3.connect(file, timeout=30, isolation_level=None, check_same_thread=False)
        self.database.executescript(
            "CREATE TABLE IF NOT EXISTS document (id INTEGER PRIMARY KEY, version INTEGER, json BLOB);"
            "CREATE TABLE IF NOT EXISTS patches (version INTEGER PRIMARY KEY, json BLOB);"
        )
        self.query("INSERT OR IGNORE INTO document VALUES (1, 0, ?)", msgspec.json.encode(START))

    def query(self, statement: str, *values: object) -> list[Any]:
        with self.mutex:
            return self.database.execute(statement, values).fetchall()

    def read(self) -> tuple[int, Any]:
        [(version, text)] = self.query("SELECT version, json FROM document")
        return version, msgspec.json.decode(text)

    @contextmanager
    def editing(self) -> Iterator[tuple[int, Any]]:
        """Nobody else changes the document until `save`, or the end of the block."""
        with self.mutex:
            self.query("BEGIN IMMEDIATE")
            try:
                yield self.read()
            finally:
                self.database.rollback()

    def save(self, version: int, document: Any, news: bytes) -> None:
        self.query("UPDATE document SET version = ?, json = ?", version, msgspec.json.encode(document))
        self.query("INSERT INTO patches VALUES (?, ?)", version, news)
        self.query("DELETE FROM patches WHERE version < ?", version - 1000)
        self.database.commit()


@dataclass(eq=False)
class Client:
    outbox: MemoryObjectSendStream[object]
    scope: anyio.CancelScope
    version: int  # of the document, as far as it has been told
    connection: Connection
    waits: int = 0  # how many of its `lock` messages are waiting

    def post(self, message: object) -> None:
        try:
            self.outbox.send_nowait(message)
        except anyio.WouldBlock:
            self.scope.cancel()  # one client that doesn't read mustn't hold up the rest


class DocumentServer:
    def __init__(self, ttl: float, grace: float, table: str | None) -> None:
        state = None if table is None else SharedTable(table)  # all that the guard needs for several workers
        self.guard = WriteGuard(style=JsonPointers(), default_ttl=ttl, state=state, history=10_000)
        self.store = Store(":memory:" if table is None else f"{table}.document")
        self.grace = grace
        self.is_shared = table is not None
        self.clients: set[Client] = set()

    async def receive(self, client: Client, data: str | bytes, tasks: TaskGroup) -> None:
        """Messages are answered in order, except that a client can go on working while its `lock` waits."""
        envelope = Envelope()
        try:
            envelope = msgspec.json.decode(data, type=Envelope)  # first, so that a message which isn't valid has its id
            message = DECODER.decode(data)
            if isinstance(message, Lock) and message.wait and client.waits >= MAX_WAITS:
                raise ValueError(f"A client may wait for {MAX_WAITS} locks at a time.")
        except REFUSALS as error:
            return await self.reply(client, refusal(envelope.id, error))
        if isinstance(message, Lock) and message.wait:
            client.waits += 1
            return tasks.start_soon(self.answer, client, message)
        return await self.answer(client, message)

    async def answer(self, client: Client, message: Message) -> None:
        try:
            reply = {"type": "ok", "id": message.id, "result": await self.perform(client.connection, message)}
        except REFUSALS as error:
            reply = refusal(message.id, error)
        client.waits -= isinstance(message, Lock) and message.wait > 0
        await self.reply(client, reply)

    async def reply(self, client: Client, reply: dict[str, object]) -> None:
        """The patches go first. So a client that has applied them is up to date with its locks, and with the stamp."""
        with suppress(Unavailable):
            reply["stamp"] = await self.guard.aio.stamp()
        await self.relay_patches()
        client.post(reply)

    async def perform(self, owner: Connection, message: Message) -> object:
        match message:
            case Lock(paths, note, key, wait, since):
                await anyio.to_thread.run_sync(self.check_indexes, paths, since)
                return await self.guard.aio.acquire(owner, *paths, note=note, key=key, timeout=wait, since=since)
            case Unlock(token):
                return await self.guard.aio.release(owner, token)
            case Renew():
                return await self.guard.aio.renew_all(owner)
            case Adopt():
                return await owner.aio.adopt()
            case Patch(patch, token, since):
                await anyio.to_thread.run_sync(self.apply, owner, patch, token, since)
        return None

    def check_indexes(self, paths: list[str], since: int | None) -> None:
        """An index may have come to mean another item since the client looked, unless a stamp shows that it hasn't."""
        _, document = self.store.read()
        for path in paths:
            tokens = self.guard.style.normalize(path).split("/")
            for depth in (depth for depth, token in enumerate(tokens) if token.isdigit()):
                if not isinstance(value_at("/".join(tokens[:depth]), document), list):
                    continue
                # This refuses the index if that array goes by id.
                footprint([{"op": "test", "path": "/".join(tokens[: depth + 1]), "value": None}], document, ids="id")
                if since is None:
                    raise ValueError(f"{path!r} has an index, so send your latest stamp as `since`.")

    def apply(self, owner: Owner, patch: list[Any], token: int | None = None, since: int | None = None) -> None:
        """Under a lock, or else from a read that is still current. It may wait for others, so run it on a thread."""
        if sum(isinstance(operation, dict) and operation.get("op") == "copy" for operation in patch) > MAX_COPIES:
            raise ValueError(f"A patch may have {MAX_COPIES} copies.")
        # The footprint and its indexes depend on the document, so nothing may change that before the patch is saved.
        with self.store.editing() as (version, document):
            needs = footprint(patch, document, ids="id")
            with self.guard.writing(
                owner, *needs.write, read=needs.read, token=token, since=since, allow_unlocked=since is not None
            ) as pin:
                # Clients get the patch with indexes, which any JSON Patch library can apply.
                news = msgspec.json.encode({"type": "patched", "agent": pin.agent, "patch": needs.patch})
                self.store.save(version + 1, patched(document, needs.patch), news)

    async def relay_patches(self) -> None:
        if not self.clients:
            return
        told, statement = (
            min(c.version for c in self.clients),
            "SELECT * FROM patches WHERE version > ? ORDER BY version",
        )
        for version, news in await anyio.to_thread.run_sync(self.store.query, statement, told):
            for client in self.clients:
                if client.version == version - 1:
                    client.version = version
                    client.post(msgspec.Raw(news))
                elif told <= client.version < version:
                    client.scope.cancel()  # it has missed some, and has to start again from the document

    @asynccontextmanager
    async def lifespan(self, app: Starlette) -> AsyncIterator[None]:
        async def follow_other_workers() -> None:
            while self.is_shared:
                await self.relay_patches()
                await anyio.sleep(0.05)

        async with anyio.create_task_group() as tasks:
            tasks.start_soon(follow_other_workers)
            yield
            tasks.cancel_scope.cancel()
        await self.guard.aio.close()

    async def serve(self, socket: WebSocket) -> None:
        origin = socket.headers.get("origin")
        agent = socket.query_params.get("agent", "")
        if not re.fullmatch(r"[^/].{0,255}", agent) or (
            origin and urlsplit(origin).netloc != socket.headers.get("host")
        ):
            return await socket.close()  # no name, or a page of another site
        await socket.accept()
        outbox, to_send = anyio.create_memory_object_stream[object](1000)

        async def send() -> None:
            with suppress(WebSocketDisconnect, RuntimeError):  # the receiving loop hears of that too, and why
                async for message in to_send:
                    await socket.send_text(msgspec.json.encode(message).decode())

        async def relay_events() -> None:
            with suppress(Lagged):
                async for event in events:
                    if event.kind != "wanted":
                        client.post({"type": "event", "event": event})
                    elif event.lock.connection == connection.id:
                        client.post({"type": "wanted", "by": event.by, "lock": event.lock})
            tasks.cancel_scope.cancel()

        with outbox, to_send:
            # However this block ends, leaving it sweeps the client's locks.
            async with (
                await self.guard.aio.connect(agent, grace=self.grace) as connection,
                self.guard.events(waits=True) as events,
                anyio.create_task_group() as tasks,
            ):
                stamp = await self.guard.aio.stamp()  # before the read
                version, document = await anyio.to_thread.run_sync(self.store.read)
                self.clients.add(client := Client(outbox, tasks.cancel_scope, version, connection))
                try:
                    client.post({"type": "welcome", "document": document, "stamp": stamp, "snapshot": events.snapshot})
                    tasks.start_soon(send)
                    tasks.start_soon(relay_events)
                    while (frame := await socket.receive())["type"] == "websocket.receive":
                        await self.receive(client, frame.get("text") or frame.get("bytes") or "", tasks)
                    if frame.get("code") == SERVICE_RESTART:
                        await connection.aio.close(grace=math.inf)  # its leases run on, for another worker to adopt
                finally:
                    self.clients.remove(client)
                    tasks.cancel_scope.cancel()
        return None

    async def show(self, request: Request) -> Response:
        stamp = await self.guard.aio.stamp()  # before the read
        _, document = await anyio.to_thread.run_sync(self.store.read)
        headers = {"ETag": f'"{stamp}"', "Cache-Control": "no-store"}
        return Response(msgspec.json.encode(document), headers=headers, media_type="application/json")

    async def change(self, request: Request) -> Response:
        # A proxy that compresses the document marks its ETag as weak, and a shell may take off the quotes.
        if not (etag := re.fullmatch(r'(?:W/)?"?([0-9]{1,16})"?', request.headers.get("if-match", ""))):
            return PlainTextResponse("GET the document, and send its ETag as If-Match.", 428)
        body = bytearray()
        async for chunk in request.stream():
            if len(body := body + chunk) > MAX_BYTES:
                return PlainTextResponse(f"A patch may have {MAX_BYTES:,} bytes.", 413)
        try:
            patch = msgspec.json.decode(body, type=list[Any])
            await anyio.to_thread.run_sync(self.apply, request.query_params.get("agent", ""), patch, None, int(etag[1]))
        except REFUSALS as error:
            return PlainTextResponse(str(error), STATUS_OF.get(type(error), 400))
        await self.relay_patches()
        # This write has spent the ETag. A new one may go only with the document, which others may have changed too.
        return await self.show(request)


def refusal(id: int | str | None, error: Exception) -> dict[str, object]:
    name = "LockConflict" if isinstance(error, LockConflict) else type(error).__name__
    return {"type": "error", "id": id, "error": name, "message": str(error)}


def value_at(pointer: str, document: Any) -> Any:
    """Return what a pointer with ids leads to, or `None`."""
    try:
        [operation] = footprint([{"op": "test", "path": pointer, "value": None}], document, ids="id").patch
    except ValueError:
        return None
    return jsonpointer.resolve_pointer(document, operation["path"])


def patched(document: Any, patch: list[Any]) -> Any:
    """A changed copy, so that a patch which fails halfway changes nothing."""
    for operation in patch:  # one by one, since each `copy` can double the document
        document = jsonpatch.apply_patch(document, [operation])
        if len(msgspec.json.encode(document)) > MAX_BYTES or depth(document) > MAX_DEPTH:
            raise ValueError(f"The document would pass {MAX_BYTES:,} bytes or {MAX_DEPTH} levels.")
    return document


def depth(value: object) -> int:
    children = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return 1 + max(map(depth, children), default=0)


def read_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument("--ttl", type=float, default=30, help="seconds that a lock lasts without a renew")
    parser.add_argument("--grace", type=float, default=2, help="seconds to reconnect and adopt")
    parser.add_argument("--table", help="a file for the locks, which the workers share")
    parser.add_argument("--workers", type=int, default=1)
    options = parser.parse_args()
    if options.workers < 1 or (options.workers > 1 and not options.table):
        parser.error("--workers must be at least 1, and more than one need a --table to share")
    if not (options.ttl > 0 and options.grace >= 0):
        parser.error("--ttl must be above zero, and --grace can't be negative")
    return options


def create_app() -> Starlette:
    """In each worker, which is started with the same arguments."""
    options = read_options()
    server = DocumentServer(options.ttl, options.grace, options.table)
    routes = [
        WebSocketRoute("/ws", server.serve),
        Route("/document", server.show),
        Route("/document", server.change, methods=["PATCH"]),
        Mount("/locks", Inspector(server.guard)),
    ]
    return Starlette(routes=routes, lifespan=server.lifespan)


def main() -> None:
    options = read_options()
    try:
        DocumentServer(options.ttl, options.grace, options.table).guard.close()  # or each worker would fail in turn
    except (WriteGuardError, ValueError, sqlite3.Error) as error:
        raise SystemExit(f"document_server: {error}") from None
    where = {"host": options.host, "port": options.port, "workers": options.workers}
    uvicorn.run(f"{Path(__file__).stem}:create_app", factory=True, ws_max_size=MAX_BYTES, **where)


if __name__ == "__main__":
    main()
