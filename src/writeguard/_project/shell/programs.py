"""The programs whose reads and writes can be told from their arguments."""

import os
import re
from collections.abc import Callable, Iterator
from itertools import islice

from ..effects import Effects, GitCommand
from .words import UNKNOWN, Arguments, Command, commands, place

_Writes = Iterator[tuple[str, bool]]  # each name, and whether it is written whole

_MOST_COPIED = 10_000
_SED_SCRIPTS = ("-e", "--expression", "-f", "--file")
# Each with its options that take a value.
_PRINTERS = {
    "cat": (),
    "head": ("-n", "-c", "--lines", "--bytes"),
    "tail": ("-n", "-c", "--lines", "--bytes"),
    "nl": ("-b", "-n", "-s", "-v", "-w", "-i"),
    "sed": _SED_SCRIPTS,
}
_GIT_COMMANDS = ("add", "checkout", "clean", "commit", "mv", "reset", "restore", "rm", "stage", "stash", "switch")


def effects_of(line: str, folder: str) -> Effects:
    effects = Effects()
    _add(effects, line, folder)
    return effects


def _add(effects: Effects, line: str, folder: str) -> None:
    piped: list[str] = []  # the files whose text is on its way through a pipeline
    for command in commands(line, folder):
        program, words = (os.path.basename(command.words[0]), command.words[1:]) if command.words else ("", [])
        writes = _WRITERS[program](words, command.folder) if program in _WRITERS else ()
        for name, is_whole in (*command.outputs.items(), *writes):
            if not name.startswith(("/dev/", "/proc/")) or name.startswith("/dev/shm/"):
                effects.add(name, is_whole)
        piped = _printed(program, command, piped)
        if command.after not in ("|", "|&"):
            effects.reads += piped
            piped = []
        if program == "git":
            effects.git += _git(words, command.folder)
        elif program in ("sh", "bash", "zsh") and (shell := Arguments(words, ("-o",))).has("-c"):
            _add(effects, "".join(shell.operands[:1]), command.folder)


def _printed(program: str, command: Command, piped: list[str]) -> list[str]:
    if program not in _PRINTERS or command.is_redirected or command.before == "||":
        return []
    arguments = Arguments(command.words[1:], _PRINTERS[program])
    if program == "sed" and _is_in_place(arguments):
        return []
    return piped + _places(command.folder, _files_of_sed(arguments) if program == "sed" else arguments.operands)


def _git(words: list[str], folder: str) -> list[GitCommand]:
    rest = iter(words)
    for word in rest:
        if word == "-C":
            folder = place(folder, next(rest, "")) or UNKNOWN
        elif word == "-c":
            next(rest, "")
        elif word.startswith(("--git-dir", "--work-tree")):
            break
        elif not word.startswith("-"):
            return [GitCommand(folder, word, list(rest))] if word in _GIT_COMMANDS and UNKNOWN not in folder else []
    return []


def _tee(words: list[str], folder: str) -> _Writes:
    arguments = Arguments(words)
    return ((name, not arguments.has("-a", "--append")) for name in _places(folder, arguments.operands))


def _sed(words: list[str], folder: str) -> _Writes:
    # The suffix in `-i.bak` is no run of options.
    arguments = Arguments([re.sub(r"^(-[nErsuz]*i).*", r"\1", word) for word in words], _SED_SCRIPTS)
    names = _places(folder, _files_of_sed(arguments)) if _is_in_place(arguments) else []
    return ((name, False) for name in names if os.path.isfile(name))


def _is_in_place(sed: Arguments) -> bool:
    return sed.has("-i", "--in-place")


def _files_of_sed(sed: Arguments) -> list[str]:
    operands = list(filter(None, sed.operands))  # macOS's has `-i ''`
    return operands if sed.has(*_SED_SCRIPTS) else operands[1:]


def _rm(words: list[str], folder: str) -> _Writes:
    arguments = Arguments(words)
    for name in _places(folder, arguments.operands):
        if os.path.isfile(name) or (os.path.isdir(name) and arguments.has("-r", "-R", "--recursive")):
            yield name, False


def _mv(words: list[str], folder: str) -> _Writes:
    for source, target in _transfers(words, folder):
        yield from [(source, False)] if source and os.path.lexists(source) else []
        yield from [(target, True)] if target else []


def _cp(words: list[str], folder: str) -> _Writes:
    for source, target in _transfers(words, folder):
        if source and target and os.path.isdir(source) and os.path.isdir(target):  # the rest of that folder stays
            files = (os.path.join(inner, name) for inner, _, names in os.walk(source) for name in names)
            names = [os.path.join(target, os.path.relpath(file, source)) for file in islice(files, _MOST_COPIED)]
            yield from ((name, True) for name in (names if len(names) < _MOST_COPIED else [target]))
        elif target:
            yield target, True


def _transfers(words: list[str], folder: str) -> Iterator[tuple[str | None, str | None]]:
    """Each source of `cp` or `mv`, and where it ends up."""
    arguments = Arguments(words, ("-t", "--target-directory", "-S", "--suffix"))
    names = arguments.operands + arguments.values("-t", "--target-directory")
    sources, into = names[:-1], "".join(names[-1:])
    for source in sources:
        target = place(folder, into)
        if target and (os.path.isdir(target) or into.endswith("/")) and not arguments.has("-T"):
            target = place(target, os.path.basename(source.rstrip("/")))
        if not (target and arguments.has("-n", "--no-clobber") and os.path.isfile(target)):
            yield place(folder, source), target


def _places(folder: str, words: list[str]) -> list[str]:
    return [name for word in words if (name := place(folder, word)) is not None]


_WRITERS: dict[str, Callable[[list[str], str], _Writes]] = {"tee": _tee, "sed": _sed, "rm": _rm, "mv": _mv, "cp": _cp}
