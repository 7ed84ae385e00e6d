"""pytest fixtures. Opt in with `pytest_plugins = ["writeguard.testing.fixtures"]` in your top conftest.py."""

import os
from collections.abc import Iterator

import pytest

from .. import WriteGuard
from . import ManualClock, Sandbox

__all__ = ["writeguard_clock", "writeguard_guard", "writeguard_sandbox"]


@pytest.fixture
def writeguard_sandbox(tmp_path_factory: pytest.TempPathFactory, monkeypatch: pytest.MonkeyPatch) -> Sandbox:
    """A sandbox on a fresh root. For the length of the test, this process has its environment too."""
    sandbox = Sandbox(tmp_path_factory.mktemp("writeguard"))
    for name, value in sandbox.env.items() - os.environ.items():
        monkeypatch.setenv(name, value)
    for name in os.environ.keys() - sandbox.env.keys():
        monkeypatch.delenv(name)
    return sandbox


@pytest.fixture
def writeguard_clock() -> ManualClock:
    return ManualClock()


@pytest.fixture
def writeguard_guard(writeguard_clock: ManualClock) -> Iterator[WriteGuard]:
    """A guard on `writeguard_clock`, with no state file, closed after the test."""
    with WriteGuard(clock=writeguard_clock) as guard:
        yield guard
