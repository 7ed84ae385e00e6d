"""The throwaway PostgreSQL and the relay that the tests use."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))

from tests.support.postgres import Relay, Server

__all__ = ["Relay", "Server"]
