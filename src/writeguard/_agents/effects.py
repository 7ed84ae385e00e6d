"""What a tool call is about to do to files, as far as its arguments tell. All names are absolute."""

import sys
from typing import Literal, NamedTuple

ALL_LINES = sys.maxsize


class NoParser(Exception):
    """A shell command can't be followed without the extra `agents`."""


class Write(NamedTuple):
    """How a call writes a file or folder that it names."""

    action: Literal["change", "overwrite", "remove"]
    content: bytes | None = None  # An overwrite may say what the file will hold.
    quotes: tuple[str, ...] = ()  # An edit gives the text that it replaces, and the text that it puts there.
    is_a_redirection: bool = False
    is_by_pattern: bool = False


class GitCommand(NamedTuple):
    folder: str
    name: str
    words: list[str]
    settings: list[str]  # These are the values of git's own option `-c`.


class Effects:
    def __init__(self, writes: dict[str, Write] | None = None, *, is_an_edit: bool = False) -> None:
        self.writes = writes or {}
        self.is_an_edit = is_an_edit  # An editing tool writes the files that it names, and no others.
        self.may_write = bool(writes)  # If so, the files are saved around the call.
        self.reads: dict[str, int] = {}  # For each file, this says how many of its first lines the model is shown.
        self.git: list[GitCommand] = []  # Only git can say which files these write.
        self.mentions: list[str] = []  # The call names these too, and may or may not write them.

    @classmethod
    def unknown(cls, *mentions: str) -> "Effects":
        effects = cls()
        effects.may_write, effects.mentions = True, list(mentions)
        return effects

    def add(self, name: str, write: Write) -> None:
        """Add a write. Of several to one file, the first that discards its content counts."""
        self.may_write = True
        if name not in self.writes or (self.writes[name].action == "change" and write.action != "change"):
            self.writes[name] = write
