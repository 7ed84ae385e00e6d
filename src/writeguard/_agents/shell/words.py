"""From words as they were typed to the arguments that a program gets. What only a shell could know is unknown."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from itertools import islice

from ..._platform.file_names import name_in
from ..effects import NoParser

UNKNOWN = "\0"  # This stands for a word with a variable in it, and for the folder that such a word led to.

_MOST_NAMES = 10_000  # The braces and patterns of one line may stand for this many names.
_PIECE = r"""(?s)\$'(?:[^'\\]|\\.)*+'|'[^']*'|"(?:[^"\\]|\\.)*+"|\\.|[^'"\\$`]+|."""


class Match(str):
    """A name that a pattern stood for."""


def text_of(word: str) -> str:
    """Take the quotes off a word, and expand nothing."""
    return _unescaped(_escaped(word))


class Expander:
    """Expands the words of one line. Once they have stood for too many names, the rest are unknown."""

    def __init__(self) -> None:
        self._room = _MOST_NAMES

    def expand(self, words: list[str], folder: str) -> list[str]:
        choices = (choice for word in words for choice in self._brace_choices(_escaped(word)))
        return [name for choice in choices for name in self._matches(os.path.expanduser(choice), folder)]

    def _brace_choices(self, word: str) -> list[str]:
        if not re.search(r"\{[^{}]*(?:,|\.\.)", word):
            return [word]
        try:
            import bracex
        except ImportError as error:
            raise NoParser from error
        try:
            choices = bracex.expand(word, keep_escapes=True, limit=max(1, self._room))
        except (bracex.ExpansionLimitException, RecursionError):
            return [UNKNOWN]
        self._room -= len(choices)
        return choices

    def _matches(self, word: str, folder: str) -> list[str]:
        if UNKNOWN in folder + word or not re.search(r"[*?[]", re.sub(r"(?s)\\.", "", word)):
            return [_unescaped(word)]
        import glob

        pattern = re.sub(r"(?s)\\(.)", lambda escape: glob.escape(escape[1]), word)
        # In zsh, `**` crosses folders. That covers what it matches in bash, where it is the same as `*`.
        matches = list(islice(glob.iglob(pattern, root_dir=folder, recursive=True), max(0, self._room) + 1))
        self._room -= len(matches)
        return [UNKNOWN] if self._room < 0 else [*map(Match, sorted(matches))] or [_unescaped(word)]


def _escaped(word: str) -> str:
    """Replace the quotes by a backslash before each special character that they protect."""
    pieces = []
    for piece in re.findall(_PIECE, word):
        if piece[0] == '"' and len(piece) > 1 and not re.search(r"[$`]", re.sub(r"(?s)\\.", "", piece)):
            literal = re.sub(r'\\(["\\$`])|\\\n', r"\1", piece[1:-1])
        elif len(piece) > 1 and (piece[0] == "'" or (piece[0] == "$" and "\\" not in piece)):
            literal = piece.removeprefix("$")[1:-1]
        elif piece[0] in "$`\"'" or piece.startswith(("<(", ">(")):
            return UNKNOWN
        else:
            pieces.append(piece)
            continue
        pieces.append(re.sub(r"[][\\*?{},~0-9]", r"\\\g<0>", literal))
    return "".join(pieces)


def _unescaped(word: str) -> str:
    return re.sub(r"(?s)\\(.)", r"\1", word)


def place(folder: str, word: str) -> str | None:
    """Return the file that a word names, or `None` if that can't be told."""
    name = name_in(folder, word)
    if UNKNOWN in name or word in ("", "-"):
        return None
    return Match(name) if isinstance(word, Match) else name


class Arguments:
    """Options and operands, as most programs take them. `valued` are the options that take a value."""

    def __init__(self, words: list[str], valued: Collection[str] = ()) -> None:
        self._options: dict[str, list[str]] = defaultdict(list)
        self.operands: list[str] = []
        self.dashes: int | None = None  # This many operands came before `--`.
        rest = iter(words)
        for word in rest:
            if word == "--":
                self.dashes = len(self.operands)
                self.operands += rest
            elif word.startswith("--"):
                name, equals, value = word.partition("=")
                self._options[name].append(next(rest, "") if name in valued and not equals else value)
            elif word.startswith("-") and word != "-":
                self._add_letters(word, rest, valued)
            else:
                self.operands.append(word)

    def has(self, *options: str) -> bool:
        return any(option in self._options for option in options)

    def values(self, *options: str) -> list[str]:
        return [value for option in options for value in self._options.get(option, ())]

    def _add_letters(self, word: str, rest: Iterator[str], valued: Collection[str]) -> None:
        for end, letter in enumerate(word[1:], 2):
            if f"-{letter}" in valued:
                self._options[f"-{letter}"].append(word[end:] or next(rest, ""))
                return
            self._options[f"-{letter}"].append("")
