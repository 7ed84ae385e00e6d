"""The files that a git command would write or commit. Git itself is asked, since only it knows its pathspecs."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Literal, NamedTuple

from ..._values.errors import StateError
from ..effects import GitCommand
from ..git_queries import Repository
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


class Touched(NamedTuple):
    """What a command does to some files. One that only "writes" them keeps, or refuses to touch, uncommitted work."""

    action: Literal["writes", "discards", "discards ignored", "stashes", "commits"]
    names: list[str]


_Answer = Iterator[Touched]


def touched_by(commands: list[GitCommand]) -> list[Touched]:
    """Return what the git commands of one line touch. What one has stashed or committed, a later one can't discard."""
    touched: list[Touched] = []
    put_away: set[str] = set()
    for number, command in enumerate(commands):
        arguments = _arguments(command)
        if command.name in ("add", "stage") or arguments.has("--dry-run", "--help", "-h", "--pathspec-from-file"):
            continue
        with suppress(StateError):  # The command will fail in the same way.
            repository = Repository.around(command.folder)
            if command.name == "commit":
                answer = _commit(repository, arguments, commands[:number])
            elif command.name in _WRITERS:
                answer = _WRITERS[command.name](repository, arguments)
            else:
                answer = _merge(repository, arguments, command)
            for action, names in answer:
                touched.append(Touched(action, [name for name in names if name not in put_away]))
                put_away.update(names if action in ("stashes", "commits") else ())
    return touched


def _arguments(command: GitCommand) -> Arguments:
    return Arguments(command.words, _VALUED.get(command.name, ()))


def _listed(repository: Repository, pathspecs: list[str], *options: str) -> list[str]:
    """Return the files that match. Those are the tracked ones, unless the options say otherwise."""
    known = [pathspec for pathspec in pathspecs if pathspec != UNKNOWN]
    return repository.names("ls-files", "-z", "--full-name", *options, "--", *known) if known else []


def _replaced(repository: Repository, pathspecs: list[str], commit: str | None) -> _Answer:
    """Describe putting back the files of a commit, which may overwrite untracked ones, or else those of the index."""
    if commit is not None:
        yield Touched("discards", _listed(repository, pathspecs, f"--with-tree={commit}"))
    else:
        yield Touched("writes", _listed(repository, pathspecs))
        yield Touched("discards", _listed(repository, pathspecs, "--modified"))


def _checkout(repository: Repository, arguments: Arguments) -> _Answer:
    commit, pathspecs = _commit_and_pathspecs(repository, arguments)
    if pathspecs:
        yield from _replaced(repository, pathspecs, commit)
    elif arguments.has("-f", "--force", "--discard-changes"):
        yield from _replaced(repository, _ALL, commit or repository.commit("HEAD"))
    elif commit is not None:
        yield Touched("writes", repository.differences("HEAD", commit))


def _commit_and_pathspecs(repository: Repository, arguments: Arguments) -> tuple[str | None, list[str]]:
    operands = arguments.operands
    if not operands or arguments.dashes == 0 or operands[0] == UNKNOWN:
        return None, operands
    commit = repository.commit("@{-1}" if operands[0] == "-" else operands[0])
    if commit is None and len(operands) == 1:  # Git makes a branch for a name that a remote has.
        commit = repository.answer(
            "for-each-ref", "--count=1", "--format=%(objectname)", f"refs/remotes/*/{operands[0]}"
        )
    return commit or None, operands[bool(commit) :]


def _restore(repository: Repository, arguments: Arguments) -> _Answer:
    is_staged = arguments.has("-S", "--staged")
    sources = arguments.values("-s", "--source") or (["HEAD"] if is_staged else [])
    if (not is_staged or arguments.has("-W", "--worktree")) and UNKNOWN not in sources:
        yield from _replaced(repository, arguments.operands, repository.commit(sources[-1]) if sources else None)


def _reset(repository: Repository, arguments: Arguments) -> _Answer:
    if arguments.has("--hard"):
        commit, _ = _commit_and_pathspecs(repository, arguments)
        yield from _replaced(repository, _ALL, commit or repository.commit("HEAD"))


def _clean(repository: Repository, arguments: Arguments) -> _Answer:
    if arguments.has("-n"):
        return
    kept = [f"--exclude={pattern}" for pattern in arguments.values("-e", "--exclude") if pattern != UNKNOWN]
    pathspecs, takes_folders = arguments.operands or ["."], arguments.has("-d") or bool(arguments.operands)

    def untracked(*options: str) -> list[str]:
        names = _listed(repository, pathspecs, "--others", *options)
        return [name for name in names if takes_folders or not name.endswith("/")]

    if arguments.has("-X"):
        yield Touched("discards ignored", untracked("--ignored", "--exclude-standard", "--directory", *kept))
        return
    yield Touched("discards", untracked("--exclude-standard", *kept, *([] if takes_folders else ["--directory"])))
    if arguments.has("-x"):
        spared = set(untracked("--ignored", "--directory", *kept)) if kept else set()
        ignored = untracked("--ignored", "--exclude-standard", "--directory")
        yield Touched("discards ignored", [name for name in ignored if name not in spared])


def _stash(repository: Repository, arguments: Arguments) -> _Answer:
    names_an_action = arguments.operands and arguments.dashes != 0
    action, *rest = arguments.operands if names_an_action else ["push", *arguments.operands]
    if action in ("pop", "apply") and UNKNOWN not in rest:
        yield Touched("writes", _stashed(repository, rest[0] if rest else "0"))
    elif action in ("push", "save") and arguments.has("-S", "--staged"):
        yield Touched("stashes", repository.staged())
    elif action in ("push", "save"):
        untracked = ["--others", "--exclude-standard"] if arguments.has("-u", "--include-untracked") else []
        options = ["--others"] if arguments.has("-a", "--all") else untracked
        yield Touched("stashes", _listed(repository, rest if rest and action == "push" else _ALL, "--cached", *options))


def _stashed(repository: Repository, name: str) -> list[str]:
    """Return a stash's files. `stash show` is given only a hash, since it has an option that writes a file."""
    commit = repository.commit(f"stash@{{{name}}}" if name.isdecimal() else name)
    listing = "stash", "show", "--include-untracked", "--name-only", "-z", "--no-renames"
    return [] if commit is None else repository.names(*listing, commit)


def _merge(repository: Repository, arguments: Arguments, command: GitCommand) -> _Answer:
    """Describe `merge`, `rebase`, `pull`, `cherry-pick` or `revert`."""
    if arguments.has("--abort", "--skip"):
        # The others keep a change that was never staged, as `reset --merge` does.
        staged = repository.differences("--cached")
        yield Touched("discards", _listed(repository, _ALL) if command.name == "rebase" else staged)
    elif command.name in ("merge", "rebase", "pull") and not arguments.has("--no-autostash", "--continue", "--quit"):
        pattern = r"^(merge|rebase|pull)\.autostash$" if command.name == "pull" else rf"^{command.name}\.autostash$"
        settings = [repository.answer("config", "--bool", "--get-regexp", pattern) or "", *command.settings]
        if arguments.has("--autostash") or any("autostash true" in s.lower().replace("=", " ") for s in settings):
            yield Touched("stashes", repository.differences("HEAD"))


def _rm(repository: Repository, arguments: Arguments) -> _Answer:
    if not arguments.has("--cached", "-n"):
        yield Touched(
            "discards" if arguments.has("-f", "--force") else "writes", _listed(repository, arguments.operands)
        )


def _mv(repository: Repository, arguments: Arguments) -> _Answer:
    if arguments.has("-n"):
        return
    sources, into = arguments.operands[:-1], os.path.join(repository.folder, "".join(arguments.operands[-1:]))
    names = (os.path.basename(source.rstrip("/")) for source in sources)
    targets = [os.path.join(into, name) for name in names] if os.path.isdir(into) else [into]
    yield Touched("writes", _listed(repository, sources, "--cached", "--others"))  # Untracked files move along.
    known = [os.path.normpath(target) for target in targets if UNKNOWN not in target]
    yield Touched("discards" if arguments.has("-f", "--force") else "writes", known)


def _commit(repository: Repository, arguments: Arguments, earlier: list[GitCommand]) -> _Answer:
    staged = {*repository.staged()}
    for command in earlier:  # They haven't run yet.
        staged = _staged_after(command, staged)
    if arguments.operands and not arguments.has("-i", "--include"):
        staged &= _matching(repository, arguments.operands)
    pathspecs = _ALL if arguments.has("-a", "--all") else arguments.operands
    yield Touched("commits", sorted(staged) + _listed(repository, pathspecs, "--modified"))


def _staged_after(command: GitCommand, staged: set[str]) -> set[str]:
    name, arguments = command.name, _arguments(command)
    if name not in ("add", "stage", "rm", "reset", "restore") or arguments.has("-n", "--dry-run", "--soft"):
        return staged
    repository = Repository.around(command.folder)
    if name in ("reset", "restore"):  # Without --staged, `restore` has been checked as a write of those files.
        _, pathspecs = _commit_and_pathspecs(repository, arguments)
        return staged - _matching(repository, pathspecs) if pathspecs and UNKNOWN not in pathspecs else set()
    if name == "rm":  # Removing a new file leaves nothing to commit.
        deleted = {*_listed(repository, arguments.operands)} - {*repository.differences("--cached", "--diff-filter=A")}
        return (staged - _matching(repository, arguments.operands)) | deleted
    return staged | {*_added(repository, arguments)}


def _added(repository: Repository, arguments: Arguments) -> list[str]:
    is_update = arguments.has("-u", "--update")
    pathspecs = arguments.operands or (_ALL if is_update or arguments.has("-A", "--all") else [])
    but_ignored = [] if arguments.has("-f", "--force") else ["--exclude-standard"]
    new = [] if is_update else ["--others", *but_ignored]
    return _listed(repository, pathspecs, "--modified", *new)


def _matching(repository: Repository, pathspecs: list[str]) -> set[str]:
    """Return the files that match, with those that are about to be added, and those whose deletion is staged."""
    deleted = ["--with-tree=HEAD"] if repository.commit("HEAD") else []
    return {*_listed(repository, pathspecs, "--cached", "--others", "--exclude-standard", *deleted)}


_WRITERS: dict[str, Callable[[Repository, Arguments], _Answer]] = {
    "checkout": _checkout,
    "switch": _checkout,
    "restore": _restore,
    "reset": _reset,
    "clean": _clean,
    "stash": _stash,
    "rm": _rm,
    "mv": _mv,
}
