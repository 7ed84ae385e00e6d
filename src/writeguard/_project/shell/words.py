"""From a command line to its simple commands, by `shlex`. What only a running shell could know is left unknown."""

import os
import re
import shlex
from collections import defaultdict
from collections.abc import Collection, Iterator
from itertools import islice, product
from typing import NamedTuple

from ..._platform.names import name_in

UNKNOWN = "\0"  # in place of a word with a variable in it, or of the folder that such a word led to

_LONGEST_LINE, _LONGEST_NAME, _MOST_MATCHES = 100_000, 4096, 10_000
_OTHER_STREAM = "\1"  # in place of the 2 in `2>`
_PUNCTUATION = "();<>|&\n" + _OTHER_STREAM
_OPERATOR = r"(?s)[&\x01]?>[>|&]?|\x01?<[<&>]*|&&|\|[|&]?|."
_HERE_DOCUMENT = r"""(?<!<)<<-?[ \t]*['"\\]?([\w.-]+)"""
_QUOTED_OR_COMMENT = r"""(?s)'[^']*'|"(?:[^"\\]|\\.)*+"|\\.|(?<![^\s;&|(])#[^\n]*"""
_BRACES = r"\{([^{},]*,[^{}]*|[0-9]{1,9}\.\.[0-9]{1,9})}"
_SUBSTITUTION = r"\$?\(\([^()]*\)\)|[$<>=]\([^()]*\)|`[^`]*`|(?<!\S)\[\[ [^\n]{0,1000}? \]\]"

# `shlex` drops quotes, so what they protect is swapped for characters of private use until a word is expanded.
_HIDDEN = {ord(char): 0xF0000 + ord(char) for char in _PUNCTUATION + "*?[]{},~0123456789$`"}
_HIDDEN_IN_DOUBLE_QUOTES = {char: hidden for char, hidden in _HIDDEN.items() if chr(char) not in "$`"}
_SHOWN = {hidden: char for char, hidden in _HIDDEN.items()}

_KEYWORDS = ("if", "then", "elif", "else", "while", "until", "do", "!", "{")
_PREFIXES = (*_KEYWORDS, "time", "command", "exec", "env", "nohup", "sudo", "nice", "timeout")
_ASSIGNMENT_OPTION_OR_SPAN = r"\w+=|-|[\d.]+[smhd]?$"  # as may follow one of those


class Command(NamedTuple):
    words: list[str]
    folder: str
    outputs: dict[str, bool]  # the files that it is redirected to, and whether each is written whole
    is_redirected: bool  # its standard output
    before: str  # the operators on either side
    after: str


def commands(line: str, folder: str) -> Iterator[Command]:
    folders, before = [folder], ""
    for tokens, after in _split(line):
        command = _command(tokens, folders[-1], before, after)
        yield command
        if command.words[:1] in (["cd"], ["pushd"], ["popd"]):
            operands = Arguments(command.words[1:]).operands
            folders[-1] = os.path.normpath(place(folders[-1], operands[0]) or UNKNOWN) if operands else UNKNOWN
        if after == "(":
            folders.append(folders[-1])
        elif after == ")" and len(folders) > 1:
            folders.pop()
        before = after if tokens or after != "\n" else before


def place(folder: str, word: str) -> str | None:
    name = name_in(folder, word)
    return None if UNKNOWN in name or word in ("", "-") else name


class Arguments:
    """Options and operands, as most programs take them. `valued` are the options that take a value."""

    def __init__(self, words: list[str], valued: Collection[str] = ()) -> None:
        self._options: dict[str, list[str]] = defaultdict(list)
        self.operands: list[str] = []
        self.dashes: int | None = None  # how many operands came before `--`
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


def _split(line: str) -> Iterator[tuple[list[str], str]]:
    """Each command's words and redirections, with the operator that ends it."""
    tokens: list[str] = []
    for token in _tokens(line):
        for part in re.findall(_OPERATOR, token) if token and token[0] in _PUNCTUATION else [token]:
            if part in ("(", ")", ";", "\n", "&", "&&", "|", "||", "|&"):
                yield tokens, part
                tokens = []
            else:
                tokens.append(part)
    yield tokens, ""


def _tokens(line: str) -> list[str]:
    line = re.sub(_QUOTED_OR_COMMENT, _hide, _without_here_documents(line))
    if len(line) > _LONGEST_LINE:
        return []
    for _ in range(3):  # from the inside out
        line = re.sub(_SUBSTITUTION, "$_", line)
    line = re.sub(r"(?<![^\s;&|(])(\d+)(?=[<>])", lambda stream: "" if stream[1] == "1" else _OTHER_STREAM, line)
    lexer = shlex.shlex(line, posix=True, punctuation_chars=_PUNCTUATION)
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t\r", True, ""
    try:
        return list(lexer)
    except ValueError:  # a quote that isn't closed
        return []


def _without_here_documents(text: str) -> str:
    lines = text.split("\n")
    last = {line.strip(): number for number, line in enumerate(lines)}
    kept: list[str] = []
    ends: list[str] = []
    for number, line in enumerate(lines):
        if not ends:
            kept.append(line)
            ends = [end for end in re.findall(_HERE_DOCUMENT, line) if last.get(end, 0) > number]
        elif line.strip() == ends[0]:
            del ends[0]
    return "\n".join(kept)


def _hide(match: re.Match[str]) -> str:
    text = match[0]
    if text[0] == "#" or text == "\\\n":
        return ""
    if len(text) > _LONGEST_NAME:
        return "$_"
    return text.translate(_HIDDEN_IN_DOUBLE_QUOTES if text[0] == '"' else _HIDDEN)


def _command(tokens: list[str], folder: str, before: str, after: str) -> Command:
    words: list[str] = []
    outputs: dict[str, bool] = {}
    is_redirected, rest = False, iter(tokens)
    for token in rest:
        if not token or token[0] not in _PUNCTUATION:
            if words or not (token in _PREFIXES or re.match(_ASSIGNMENT_OPTION_OR_SPAN, token)):
                words += _expanded(token, folder)
            continue
        target = _expanded(next(rest, ""), folder)[0]
        if "<" in token or (token.endswith("&") and target.strip("0123456789-") == ""):
            continue
        is_redirected |= token[0] != _OTHER_STREAM
        if (name := place(folder, target)) is not None:
            outputs[name] = ">>" not in token
    return Command(words, folder, outputs, is_redirected, before, after)


def _expanded(word: str, folder: str) -> list[str]:
    if "$" in word or "`" in word:
        return [UNKNOWN]
    return [name for choice in _brace_choices(word) for name in _matches(os.path.expanduser(choice), folder)]


def _brace_choices(word: str) -> list[str]:
    parts: list[list[str]] = []
    count = 1
    for index, part in enumerate(re.split(_BRACES, word)):
        parts.append(_group_choices(part) if index % 2 else [part])
        if (count := count * len(parts[-1])) > _MOST_MATCHES:
            return [UNKNOWN]
    return ["".join(choice) for choice in product(*parts)]


def _group_choices(group: str) -> list[str]:
    """Those of `a,b` or `8..11`. A leading zero at either end of a range pads all its numbers."""
    if "," in group:
        return group.split(",")
    first, last = group.split("..")
    width = max(len(first), len(last)) if any(re.match(r"0\d", end) for end in (first, last)) else 0
    step = 1 if int(first) <= int(last) else -1
    return [str(number).zfill(width) for number in range(int(first), int(last) + step, step)[: _MOST_MATCHES + 1]]


def _matches(word: str, folder: str) -> list[str]:
    plain = word.translate(_SHOWN)
    if UNKNOWN in folder + word or not re.search(r"[*?[]", word):
        return [plain]
    import glob

    pattern = "".join(glob.escape(chr(_SHOWN[ord(char)])) if ord(char) in _SHOWN else char for char in word)
    return sorted(islice(glob.iglob(pattern, root_dir=folder), _MOST_MATCHES)) or [plain]
