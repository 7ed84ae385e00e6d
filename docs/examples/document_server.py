"""A collaborative JSON document over WebSockets. From a checkout:

    pip install ".[server]" && python docs/examples/document_server.py

Connect to ws://127.0.0.1:8000/ws?agent=alice and send the messages below as JSON. GET /document is the document
and /locks/ the inspector. There is no login: add yours where `agent` is read.
"""

import argparse
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

import anyio
import jsonpatch
import jsonpointer
import msgspec
import uvicorn
from anyio.streams.memory import MemoryObjectSendStream
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Mount, Route, WebSocketRoute
from starlette.websockets import WebSocket, WebSocketDisconnect

from writeguard import Connection, JsonPointers, Lagged, LockConflict, WriteGuard, WriteGuardError
from writeguard.inspector import Inspector
from writeguard.patches import footprint

MAX_BYTES = 1_000_000
MAX_DEPTH = 100


class Message(msgspec.Struct, tag=str.lower, kw_only=True, forbid_unknown_fields=True):
    id: int | str | None = None  # comes back in the reply


class Lock(Message):  # {"type": "lock", "paths": ["/title"]}
    paths: list[str]
    note: str = ""
    key: str | None = None


class Unlock(Message):
    token: int


class Renew(Message):  # the heartbeat
    pass


class Adopt(Message):  # after a reconnect
    pass


class Patch(Message):  # {"type": "patch", "patch": [{"op": "replace", "path": "/title", "value": "Hi"}]}
    patch: list[Any]
    token: int | None = None  # refuse the patch unless this very lock covers it


DECODER = msgspec.json.Decoder(Lock | Unlock | Renew | Adopt | Patch)
BAD_PATCH = (jsonpatch.JsonPatchException, jsonpointer.JsonPointerException, LookupError, TypeError)


class DocumentServer:
    def __init__(self, ttl: float, grace: float) -> None:
        self.guard = WriteGuard(style=JsonPointers(), default_ttl=ttl)
        self.grace = grace
        self.document: Any = {"title": "Untitled", "sections": {"intro": "", "body": ""}, "todo": []}
        self.clients: dict[MemoryObjectSendStream[object], anyio.CancelScope] = {}

    def answer(self, client: Connection, data: str | bytes) -> dict[str, object]:
        """Never awaits, so no other message comes between a patch's footprint and its application."""
        message = Message()
        try:
            message = DECODER.decode(data)
            return {"type": "ok", "id": message.id, "result": self.perform(client, message)}
        except (WriteGuardError, msgspec.DecodeError, ValueError, RecursionError, *BAD_PATCH) as error:
            return {"type": "error", "id": message.id, "error": type(error).__name__, "message": str(error)}

    def perform(self, client: Connection, message: Message) -> object:
        match message:
            case Lock():
                if lock := self.guard.request(client, *message.paths, note=message.note, key=message.key):
                    return lock
                raise LockConflict(lock)
            case Unlock():
                return self.guard.release(client, message.token)
            case Renew():
                return self.guard.renew_all(client)
            case Adopt():
                return client.adopt()
            case Patch():
                needs = footprint(message.patch, self.document)
                with self.guard.writing(client, *needs.write, read=needs.read, token=message.token):
                    self.document = patched(self.document, message.patch)
                for outbox in self.clients:
                    self.post(outbox, {"type": "patched", "agent": client.agent, "patch": message.patch})
        return None

    def post(self, outbox: MemoryObjectSendStream[object], message: object) -> None:
        try:
            outbox.send_nowait(message)
        except anyio.WouldBlock:
            self.clients[outbox].cancel()  # one client that doesn't read mustn't hold up the rest

    async def serve(self, socket: WebSocket) -> None:
        origin = socket.headers.get("origin")
        agent = socket.query_params.get("agent", "")
        if not 0 < len(agent) <= 256 or (origin and urlsplit(origin).netloc != socket.headers.get("host")):
            return await socket.close()  # no name, or a page of another site
        await socket.accept()
        outbox, to_send = anyio.create_memory_object_stream[object](1000)

        async def send() -> None:
            with suppress(WebSocketDisconnect, RuntimeError):
                async for message in to_send:
                    await socket.send_text(msgspec.json.encode(message).decode())
            tasks.cancel_scope.cancel()

        async def relay_events() -> None:
            with suppress(Lagged):
                async for event in events:
                    self.post(outbox, {"type": "event", "event": event})
            tasks.cancel_scope.cancel()

        # However this block ends, leaving it sweeps the client's locks.
        with outbox, to_send, self.guard.connect(agent, grace=self.grace) as client:
            async with self.guard.events() as events, anyio.create_task_group() as tasks:
                self.clients[outbox] = tasks.cancel_scope
                try:
                    self.post(outbox, {"type": "welcome", "document": self.document, "snapshot": events.snapshot})
                    tasks.start_soon(send)
                    tasks.start_soon(relay_events)
                    while (frame := await socket.receive())["type"] == "websocket.receive":
                        self.post(outbox, self.answer(client, frame.get("text") or frame.get("bytes") or ""))
                        await anyio.sleep(0)  # lets the others in during one client's burst
                finally:
                    del self.clients[outbox]
                    tasks.cancel_scope.cancel()
        return None

    async def show(self, request: Request) -> Response:
        return Response(msgspec.json.encode(self.document), media_type="application/json")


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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument("--ttl", type=float, default=30, help="seconds that a lock lasts without a renew")
    parser.add_argument("--grace", type=float, default=2, help="seconds to reconnect and adopt")
    options = parser.parse_args()
    if not (options.ttl > 0 and options.grace >= 0):
        parser.error("--ttl must be above zero, and --grace can't be negative")
    server = DocumentServer(options.ttl, options.grace)
    routes = [
        WebSocketRoute("/ws", server.serve),
        Route("/document", server.show),
        Mount("/locks", Inspector(server.guard)),
    ]
    uvicorn.run(Starlette(routes=routes), host=options.host, port=options.port, ws_max_size=MAX_BYTES)


if __name__ == "__main__":
    main()
