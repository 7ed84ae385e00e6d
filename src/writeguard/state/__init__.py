"""Layer 4: where the state file is, and writing and restoring it. Keeping one needs the extra `state`."""

from ._location import StateLocation, resolve_state_path
from ._reader import read_state
from ._state_file import StateFile

__all__ = ["StateFile", "StateLocation", "read_state", "resolve_state_path"]
