"""Throwaway servers on the loopback address, each on its default settings."""

import shutil
import socket
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from subprocess import DEVNULL

from writeguard.testing import Sandbox

sys.path.append(str(Path(__file__).parents[1]))

from tests.support.common import until
from tests.support.ports import free_port
from tests.support.postgres import Relay, Server

__all__ = ["Relay", "Server", "etcd", "redis"]


@contextmanager
def etcd() -> Iterator[int]:
    """A cluster of one. Yields its port."""
    port = free_port()
    clients, peers = (f"http://127.0.0.1:{number}" for number in (port, free_port()))
    options = {"listen-client-urls": clients, "advertise-client-urls": clients, "initial-cluster": f"default={peers}"}
    options |= {"listen-peer-urls": peers, "initial-advertise-peer-urls": peers}
    with _running(port, "etcd", *(f"--{name}={value}" for name, value in options.items())):
        yield port


@contextmanager
def redis() -> Iterator[int]:
    with _running(port := free_port(), "redis-server", "--bind", "127.0.0.1", "--port", str(port)):
        yield port


@contextmanager
def _running(port: int, name: str, *arguments: str) -> Iterator[None]:
    if shutil.which(name) is None:
        raise SystemExit(f"This needs {name} on the PATH. conda-forge has it.")

    def is_listening() -> bool:
        assert child.poll() is None, f"{name} has ended"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with (
        tempfile.TemporaryDirectory() as folder,
        Sandbox(folder).popen([name, *arguments], cwd=folder, stdout=DEVNULL, stderr=DEVNULL) as child,
    ):
        try:
            until(is_listening)
            yield
        finally:
            child.kill()
