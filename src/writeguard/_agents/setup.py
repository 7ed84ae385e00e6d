"""The settings that guard one coding agent in one checkout."""

import os
import sys
import sysconfig
from pathlib import Path
from shutil import which

from .._git import SHARES_WORK_TREES, common_folder, data_folder, git, git_or_none, init_notes
from .._internal import Access, as_url
from .._platform import IS_WINDOWS
from .coding_agents.description import PROGRAM, PROGRAM_KEY, CodingAgent, Setting
from .saved.checkouts import store_of
from .settings import load, value_at

_GIT_BASH_VARIABLE = "CLAUDE_CODE_GIT_BASH_PATH"


class Setup:
    """The settings for one coding agent in one checkout, each with the absolute name of its file."""

    def __init__(self, kind: CodingAgent, root: Path) -> None:
        self.kind, self.root = kind, root

    def hooks(self) -> list[Setting]:
        return _within(self.root / self.kind.folder, self.kind.hooks(self.kind, ["--for", self.kind.name]))

    def users_hooks(self) -> list[Setting]:
        return _within(self.kind.home(), self.kind.hooks(self.kind, ["--for", self.kind.name, "--user"]))

    def server(self) -> list[Setting]:
        return _within(self.root, [self.kind.server])

    def writable(self, tables: list[str]) -> list[Setting]:
        """Return the settings that let the agent's sandbox write to these tables and to the saved work.

        The project's list replaces the user's, so it starts with a copy of that.
        """
        if self.kind.writable_folders is None:
            return []
        folders = self.folders_for(tables)
        [place] = _within(self.root, [self.kind.writable_folders])
        users = value_at(load(os.path.join(self.kind.home(), os.path.basename(place.file))), place.keys) or []
        listed = value_at(load(place.file), place.keys)
        is_a_copy = listed is None or [folder for folder in listed if folder not in folders] == users
        return [place._replace(value=folder) for folder in [*(users if is_a_copy else ()), *folders]]

    def folders_for(self, tables: list[str]) -> list[str]:
        folders, store = [os.path.dirname(table) for table in tables if as_url(table) is None], store_of(str(self.root))
        return folders if folders == [os.path.dirname(store)] else [*folders, store]

    def fault_of_the_system(self) -> str | None:
        """Return why this system can't run the agent's hooks, if it can't."""
        if not IS_WINDOWS or self.kind.on_windows == "directly":
            return None
        if self.kind.on_windows == "never":
            return f"On Windows, {self.kind.name} is guarded only if it is started under WSL."
        if git_bash() is None:
            return (
                f"Without Git Bash, {self.kind.name} runs its hooks in PowerShell, which can't run ours. "
                f"Install Git for Windows, or set {_GIT_BASH_VARIABLE} to its bash.exe."
            )
        return None

    def is_tracked(self, file: str) -> bool:
        return bool(git_or_none(str(self.root), "ls-files", "--", f":(literal){file}"))

    def ignore_file(self) -> Path | None:
        """Return this clone's own list of ignored files, which isn't committed."""
        return None if (common := common_folder(str(self.root))) is None else Path(common, "info/exclude")


def agents_set_up(root: Path) -> set[str]:
    return init_notes(str(root)) - {SHARES_WORK_TREES}


def save_notes(root: Path, agents: set[str], shares_work_trees: bool) -> None:
    notes = agents | ({SHARES_WORK_TREES} if agents and shares_work_trees else set())
    folder, before = Path(data_folder(str(root)), "init"), init_notes(str(root))
    # In this order, work trees that share their locks don't stop doing so for a moment.
    for note in sorted(notes - before, key=lambda note: note != SHARES_WORK_TREES):
        Access.make_folder(folder)
        (folder / note).touch()
        Access.in_folder(folder).grant(folder / note)
    for note in sorted(before - notes, key=lambda note: note == SHARES_WORK_TREES):
        (folder / note).unlink()


def git_bash() -> str | None:
    """Return the shell in which Claude Code runs hooks on Windows. A `bash` on the PATH may be WSL's, so isn't used."""
    if explicit := os.environ.get(_GIT_BASH_VARIABLE):
        return explicit if os.path.isfile(explicit) else None
    homes = [*Path(which("git") or "").parents[1:3], Path(os.environ.get("PROGRAMFILES", "C:/Program Files"), "Git")]
    return next((str(shell) for home in homes if (shell := home / "bin/bash.exe").is_file()), None)


def installed_program() -> str | None:
    """Return the hook's program that was installed with this copy of writeguard."""
    beside = os.path.dirname(os.path.abspath(sys.argv[0]))
    found = which(PROGRAM, path=os.pathsep.join([sysconfig.get_path("scripts"), beside])) or which(PROGRAM)
    return found and os.path.abspath(found).replace(os.sep, "/")


def noted_program(root: Path) -> str | None:
    noted = git_or_none(str(root), "config", "--local", PROGRAM_KEY)
    return None if noted is None else os.fsdecode(noted).removesuffix("\n")


def can_note_a_program(root: Path) -> bool:
    return git_or_none(str(root), "config", "--local", "--list") is not None


def note_program(root: Path, program: str | None) -> None:
    """Put the program's path in git's settings, which no sandbox may write, since it is run outside the sandbox."""
    git(str(root), "config", "--local", *(("--unset-all", PROGRAM_KEY) if program is None else (PROGRAM_KEY, program)))


def _within(folder: Path | str, settings: list[Setting]) -> list[Setting]:
    return [setting._replace(file=os.path.join(folder, setting.file)) for setting in settings]
