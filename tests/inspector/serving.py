import re
from contextlib import contextmanager

import uvicorn
from fastapi import FastAPI

from writeguard.inspector import Inspector

from ..support.common import PATIENCE, in_thread, until
from ..support.ports import free_port


@contextmanager
def served(guard, app=None, **where):
    port, app = free_port(), app or FastAPI()
    app.mount("/debug/locks", Inspector(guard))
    where = where or {"host": "127.0.0.1", "port": port}
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none", **where))
    thread = in_thread(server.run)
    try:
        until(lambda: server.started or thread.done())
        assert server.started
        yield f"http://127.0.0.1:{port}/debug/locks/"
    finally:
        server.should_exit = True
        thread.result(PATIENCE)


@contextmanager
def inspecting(checkout, *args, **options):
    """The command `inspect`. Yields its address."""
    with checkout.start("inspect", *args, **options) as server:
        yield re.search(r"http://127\.0\.0\.1:\d+/", server.stdout.readline() or server.stderr.read())[0]


def rows(page, table):
    return [" ".join(text.split()) for text in page.locator(f"#{table} tbody tr").all_inner_texts()]
