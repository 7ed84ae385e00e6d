"""Ports for servers that tests start. A test never talks to a listener that it didn't make."""

import errno
import socket

import httpx
import pytest

from .common import PATIENCE

_ADDRESSES = [
    (socket.AF_INET, "0.0.0.0"),
    (socket.AF_INET, "127.0.0.1"),
    (socket.AF_INET6, "::"),
    (socket.AF_INET6, "::1"),
]
_NO_SUCH_ADDRESS = (errno.EAFNOSUPPORT, errno.EADDRNOTAVAIL, errno.EPROTONOSUPPORT)


def obstacle(port):
    """Why the port can't be used, found by binding it and never by connecting; or None."""
    for family, address in _ADDRESSES:
        try:
            with socket.socket(family) as probe:
                probe.bind((address, port))
        except OSError as error:
            if not (family == socket.AF_INET6 and error.errno in _NO_SUCH_ADDRESS):
                return f"something else has port {port} on {address}: {error.strerror}"
    return None


def require_free(port):
    if reason := obstacle(port):
        pytest.skip(reason)
    return port


def free_port():
    dual = socket.has_dualstack_ipv6()
    with socket.socket(socket.AF_INET6 if dual else socket.AF_INET) as probe:
        if dual:
            probe.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        probe.bind(("", 0))
        port = probe.getsockname()[1]
    return require_free(port)


def http_client(port):
    """Each request has a connection of its own, so that they reach all of a server's workers."""
    url, headers = f"http://127.0.0.1:{port}", {"Connection": "close"}
    return httpx.Client(base_url=url, headers=headers, trust_env=False, timeout=PATIENCE)
