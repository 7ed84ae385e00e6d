"""Helpers for tests that use a guard. The pytest fixtures are in `writeguard.testing.fixtures`."""

from ._clock import ManualClock
from ._sandbox import Sandbox, require_isolated

__all__ = ["ManualClock", "Sandbox", "require_isolated"]
