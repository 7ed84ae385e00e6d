"""What a tool call is about to do to files."""

from typing import NamedTuple


class GitCommand(NamedTuple):
    folder: str
    name: str
    words: list[str]


class Effects:
    """All names are absolute."""

    def __init__(self, writes: dict[str, bool] | None = None, reads: list[str] | None = None) -> None:
        self.writes = writes or {}  # and whether each is written whole, which makes what was read before matter
        self.reads = reads or []
        self.git: list[GitCommand] = []  # only git can say which files these write
        self.is_an_edit = bool(writes)  # by an editing tool, and not by the shell

    def add(self, name: str, is_whole: bool) -> None:
        self.writes[name] = is_whole or self.writes.get(name, False)
