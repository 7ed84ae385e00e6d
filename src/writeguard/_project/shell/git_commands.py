"""The files that a git command would write or commit. Git itself is asked, since only it knows its pathspecs."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from ..._values.errors import StateError
from ..effects import GitCommand
from ..git import Repository
from .words import UNKNOWN, Arguments

_VALUED = {
    "checkout": ("-b", "-B", "--orphan"),
    "switch": ("-c", "-C", "--create", "--force-create", "--orphan"),
    "restore": ("-s", "--source"),
    "clean": ("-e", "--exclude"),
    "stash": ("-m", "--message"),
    "commit": ("-m", "--message", "-F", "--file", "-c", "-C", "-t", "--author", "--date", "--fixup", "--trailer"),
}
_ALL = [":/"]


def files_of(commands: list[GitCommand]) -> Iterator[str]:
    """For the commands of one line, in one repository."""
    for number, command in enumerate(commands):
        arguments = _arguments(command)
        if arguments.has("--dry-run", "--help", "-h", "--pathspec-from-file") or not os.path.isdir(command.folder):
            continue
        with suppress(StateError):  # the command will fail in the same way
            repository = Repository.around(Path(command.folder))
            if command.name == "commit":
                yield from _commit(repository, arguments, commands[:number])
            elif command.name in _WRITERS:
                yield from _WRITERS[command.name](repository, arguments)


def _arguments(command: GitCommand) -> Arguments:
    return Arguments(command.words, _VALUED.get(command.name, ()))


def _listed(repository: Repository, pathspecs: list[str], *options: str) -> list[str]:
    """What is tracked, unless the options say otherwise."""
    known = [pathspec for pathspec in pathspecs if pathspec != UNKNOWN]
    return repository.names("ls-files", "-z", "--full-name", *options, "--", *known) if known else []


def _checkout(repository: Repository, arguments: Arguments) -> list[str]:
    operands = arguments.operands
    commit = None if not operands or arguments.dashes == 0 else _commit_named(repository, operands[0])
    if pathspecs := operands[commit is not None :]:
        return _listed(repository, pathspecs)
    if arguments.has("-f", "--force", "--discard-changes"):
        return _listed(repository, _ALL)
    return [] if commit is None else repository.differences("HEAD", commit)


def _commit_named(repository: Repository, word: str) -> str | None:
    return None if word == UNKNOWN else repository.commit("@{-1}" if word == "-" else word)


def _restore(repository: Repository, arguments: Arguments) -> list[str]:
    only_the_index = arguments.has("-S", "--staged") and not arguments.has("-W", "--worktree")
    return [] if only_the_index else _listed(repository, arguments.operands)


def _reset(repository: Repository, arguments: Arguments) -> list[str]:
    return _listed(repository, _ALL) if arguments.has("--hard") else []


def _clean(repository: Repository, arguments: Arguments) -> list[str]:
    if arguments.has("-n"):
        return []
    which = [] if arguments.has("-x") else ["--exclude-standard", *["--ignored"] * arguments.has("-X")]
    if (pattern := arguments.value("-e", "--exclude")) and pattern != UNKNOWN and not arguments.has("-X"):
        which.append(f"--exclude={pattern}")
    pathspecs = arguments.operands or ["."]
    if arguments.has("-d") or arguments.operands:
        return _listed(repository, pathspecs, "--others", *which)
    names = _listed(repository, pathspecs, "--others", "--directory", *which)
    return [name for name in names if not name.endswith("/")]


def _stash(repository: Repository, arguments: Arguments) -> list[str]:
    names_an_action = arguments.operands and arguments.dashes != 0
    action, *rest = arguments.operands if names_an_action else ["push", *arguments.operands]
    if action in ("pop", "apply") and UNKNOWN not in rest:
        return repository.names("stash", "show", "--include-untracked", "--name-only", "-z", "--no-renames", *rest[:1])
    if action not in ("push", "save"):
        return []
    pathspecs = rest if rest and action == "push" else _ALL
    if arguments.has("-a", "--all"):
        return _listed(repository, pathspecs, "--cached", "--others")
    untracked = ("--others", "--exclude-standard") if arguments.has("-u", "--include-untracked") else ()
    return _listed(repository, pathspecs, "--cached", *untracked)


def _rm(repository: Repository, arguments: Arguments) -> list[str]:
    return [] if arguments.has("--cached", "-n") else _listed(repository, arguments.operands)


def _mv(repository: Repository, arguments: Arguments) -> list[str]:
    sources, target = arguments.operands[:-1], "".join(arguments.operands[-1:])
    if arguments.has("-n") or UNKNOWN in arguments.operands:
        return []
    into = repository.folder / target
    targets = [into / Path(source).name for source in sources] if into.is_dir() else [into]
    return [*_listed(repository, sources), *map(str, targets)]


def _commit(repository: Repository, arguments: Arguments, earlier: list[GitCommand]) -> list[str]:
    """What the line's earlier commands do to the index hasn't happened yet."""
    if arguments.operands and not arguments.has("-i", "--include"):
        named = _listed(repository, arguments.operands)
        return sorted({*named} & {*repository.staged(), *_listed(repository, arguments.operands, "--modified")})
    names = repository.staged()
    for command in earlier:
        if command.name == "add":
            names += _added(Repository.around(Path(command.folder)), _arguments(command))
        elif command.name in ("reset", "restore", "stash"):
            names = []  # it may well take the others' files out again
    return names + _listed(repository, _ALL if arguments.has("-a", "--all") else arguments.operands, "--modified")


def _added(repository: Repository, arguments: Arguments) -> list[str]:
    is_update = arguments.has("-u", "--update")
    pathspecs = arguments.operands or (_ALL if is_update or arguments.has("-A", "--all") else [])
    new = () if is_update else ("--others", "--exclude-standard")
    return [] if arguments.has("-n", "--dry-run") else _listed(repository, pathspecs, "--modified", *new)


_WRITERS: dict[str, Callable[[Repository, Arguments], list[str]]] = {
    "checkout": _checkout,
    "switch": _checkout,
    "restore": _restore,
    "reset": _reset,
    "clean": _clean,
    "stash": _stash,
    "rm": _rm,
    "mv": _mv,
}
