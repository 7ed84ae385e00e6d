"""Where a guard keeps its table: in a state file of its own (the extra `state`), or in one that processes share."""

from ._location import StateLocation, resolve_state_path
from ._project import project_guard
from ._reader import read_state
from ._shared_table import SharedTable
from ._state_file import StateFile

__all__ = ["SharedTable", "StateFile", "StateLocation", "project_guard", "read_state", "resolve_state_path"]
