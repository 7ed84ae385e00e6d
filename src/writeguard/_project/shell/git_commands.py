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
    "checkout": ("-b", "-B", "--orphan", "--conflict"),
    "switch": ("-c", "-C", "--create", "--force-create", "--orphan"),
    "restore": ("-s", "--source"),
    "clean": ("-e", "--exclude"),
    "stash": ("-m", "--message"),
    "commit": (
        *("-m", "--message", "-F", "--file", "-t", "--template", "-c", "--reedit-message", "-C", "--reuse-message"),
        *("--author", "--date", "--fixup", "--squash", "--trailer", "--cleanup"),
    ),
}
_ALL = [":/"]


def files_of(commands: list[GitCommand]) -> Iterator[str]:
    """For the commands of one line, in one repository."""
    for number, command in enumerate(commands):
        arguments = _arguments(command)
        if arguments.has("--dry-run", "--help", "-h", "--pathspec-from-file"):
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
    commit, pathspecs = _commit_and_pathspecs(repository, arguments)
    if pathspecs:
        return _listed(repository, pathspecs)
    if arguments.has("-f", "--force", "--discard-changes"):
        return _listed(repository, _ALL)
    return [] if commit is None else repository.differences("HEAD", commit)


def _commit_and_pathspecs(repository: Repository, arguments: Arguments) -> tuple[str | None, list[str]]:
    operands = arguments.operands
    if not operands or arguments.dashes == 0 or operands[0] == UNKNOWN:
        return None, operands
    commit = repository.commit("@{-1}" if operands[0] == "-" else operands[0])
    return commit, operands[commit is not None :]


def _restore(repository: Repository, arguments: Arguments) -> list[str]:
    only_the_index = arguments.has("-S", "--staged") and not arguments.has("-W", "--worktree")
    return [] if only_the_index else _listed(repository, arguments.operands)


def _reset(repository: Repository, arguments: Arguments) -> list[str]:
    return _listed(repository, _ALL) if arguments.has("--hard") else []


def _clean(repository: Repository, arguments: Arguments) -> list[str]:
    if arguments.has("-n"):
        return []
    which = [] if arguments.has("-x") else ["--exclude-standard", *["--ignored"] * arguments.has("-X")]
    which += (f"--exclude={pattern}" for pattern in arguments.values("-e", "--exclude") if pattern != UNKNOWN)
    pathspecs = arguments.operands or ["."]
    if arguments.has("-d") or arguments.operands:
        return _listed(repository, pathspecs, "--others", *which)
    names = _listed(repository, pathspecs, "--others", "--directory", *which)
    return [name for name in names if not name.endswith("/")]


def _stash(repository: Repository, arguments: Arguments) -> list[str]:
    names_an_action = arguments.operands and arguments.dashes != 0
    action, *rest = arguments.operands if names_an_action else ["push", *arguments.operands]
    if action in ("pop", "apply") and UNKNOWN not in rest:
        return _stashed(repository, rest[0] if rest else "0")
    if action not in ("push", "save"):
        return []
    if arguments.has("-S", "--staged"):
        return repository.staged()
    pathspecs = rest if rest and action == "push" else _ALL
    if arguments.has("-a", "--all"):
        return _listed(repository, pathspecs, "--cached", "--others")
    untracked = ("--others", "--exclude-standard") if arguments.has("-u", "--include-untracked") else ()
    return _listed(repository, pathspecs, "--cached", *untracked)


def _stashed(repository: Repository, name: str) -> list[str]:
    """`stash show` has no way to end its options, and one of them writes a file. So it is given only a hash."""
    commit = repository.commit(f"stash@{{{name}}}" if name.isdecimal() else name)
    listing = "stash", "show", "--include-untracked", "--name-only", "-z", "--no-renames"
    return [] if commit is None else repository.names(*listing, commit)


def _rm(repository: Repository, arguments: Arguments) -> list[str]:
    return [] if arguments.has("--cached", "-n") else _listed(repository, arguments.operands)


def _mv(repository: Repository, arguments: Arguments) -> list[str]:
    if arguments.has("-n"):
        return []
    sources, into = arguments.operands[:-1], repository.folder / "".join(arguments.operands[-1:])
    targets = [str(into / Path(source).name) for source in sources] if os.path.isdir(into) else [str(into)]
    moved = _listed(repository, sources, "--cached", "--others")  # a folder takes its untracked files along
    return moved + [target for target in targets if UNKNOWN not in target]


def _commit(repository: Repository, arguments: Arguments, earlier: list[GitCommand]) -> list[str]:
    staged = {*repository.staged()}
    for command in earlier:  # they haven't run yet
        staged = _staged_after(command, staged)
    if arguments.operands and not arguments.has("-i", "--include"):
        staged &= _matching(repository, arguments.operands)
    pathspecs = _ALL if arguments.has("-a", "--all") else arguments.operands
    return sorted(staged) + _listed(repository, pathspecs, "--modified")


def _staged_after(command: GitCommand, staged: set[str]) -> set[str]:
    name, arguments = command.name, _arguments(command)
    if name not in ("add", "stage", "rm", "reset", "restore") or arguments.has("-n", "--dry-run", "--soft"):
        return staged
    repository = Repository.around(Path(command.folder))
    if name in ("reset", "restore"):  # without --staged, `restore` has been checked as a write of those files
        _, pathspecs = _commit_and_pathspecs(repository, arguments)
        return staged - _matching(repository, pathspecs) if pathspecs and UNKNOWN not in pathspecs else set()
    if name == "rm":  # of a new file, that leaves nothing to commit
        deleted = {*_listed(repository, arguments.operands)} - {*repository.differences("--cached", "--diff-filter=A")}
        return (staged - _matching(repository, arguments.operands)) | deleted
    return staged | {*_added(repository, arguments)}


def _added(repository: Repository, arguments: Arguments) -> list[str]:
    is_update = arguments.has("-u", "--update")
    pathspecs = arguments.operands or (_ALL if is_update or arguments.has("-A", "--all") else [])
    new = [] if is_update else ["--others", *["--exclude-standard"] * (not arguments.has("-f", "--force"))]
    return _listed(repository, pathspecs, "--modified", *new)


def _matching(repository: Repository, pathspecs: list[str]) -> set[str]:
    """With the files that are about to be added, and those whose deletion is staged."""
    deleted = ["--with-tree=HEAD"] if repository.commit("HEAD") else []
    return {*_listed(repository, pathspecs, "--cached", "--others", "--exclude-standard", *deleted)}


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
