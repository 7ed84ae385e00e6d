"""The official MCP client, on the pipes of a server that the sandbox has started."""

from contextlib import asynccontextmanager, contextmanager

import anyio
from anyio.from_thread import start_blocking_portal
from mcp import Client
from mcp.shared.message import SessionMessage
from mcp.types import jsonrpc_message_adapter


class Model:
    def __init__(self, server, portal, client):
        self.server, self._portal, self._client = server, portal, client

    def tools(self):
        return self._portal.call(self._client.list_tools).tools

    def instructions(self):
        return self._client.instructions

    def call(self, tool, **arguments):
        """Whether it is an error, and its text."""
        result = self._portal.call(self._client.call_tool, tool, arguments)
        return result.is_error, result.content[0].text

    def start(self, tool, **arguments):
        return self._portal.start_task_soon(self._client.call_tool, tool, arguments)

    def __call__(self, tool, *paths, **arguments):
        is_error, text = self.call(tool, **({"paths": paths} if paths else {}), **arguments)
        assert not is_error, text
        return text


@contextmanager
def connected(checkout, agent, **options):
    with (
        checkout.start("mcp", agent=agent, **options) as server,
        start_blocking_portal() as portal,
        portal.wrap_async_context_manager(Client(_pipes(server))) as client,
    ):
        yield Model(server, portal, client)


@asynccontextmanager
async def _pipes(server):
    to_client, incoming = anyio.create_memory_object_stream(100)
    outgoing, from_client = anyio.create_memory_object_stream(100)

    async def read():
        while line := await anyio.to_thread.run_sync(server.stdout.readline):
            await to_client.send(SessionMessage(jsonrpc_message_adapter.validate_json(line)))

    async def write():
        async for sent in from_client:
            print(sent.message.model_dump_json(by_alias=True, exclude_unset=True), file=server.stdin, flush=True)

    with to_client, incoming, outgoing, from_client:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(read)
            tasks.start_soon(write)
            try:
                yield incoming, outgoing
            finally:
                server.stdin.close()
                tasks.cancel_scope.cancel()
