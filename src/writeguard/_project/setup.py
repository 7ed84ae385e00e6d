"""The settings that guard one coding agent in one checkout."""

import os
from contextlib import suppress
from pathlib import Path

from .._values.errors import StateError
from ..state._url import as_url
from .coding_agents.description import CodingAgent, Setting
from .git import common_folder, git
from .settings import load, value_at


class Setup:
    """Its settings have absolute names of files."""

    def __init__(self, kind: CodingAgent, root: Path) -> None:
        self.kind, self.root = kind, root

    def hooks(self) -> list[Setting]:
        return _within(self.root / self.kind.folder, self.kind.hooks(["--for", self.kind.name]))

    def users_hooks(self) -> list[Setting]:
        return _within(self.kind.home(), self.kind.hooks(["--for", self.kind.name, "--user"]))

    def server(self) -> list[Setting]:
        return _within(self.root, [self.kind.server])

    def writable(self, tables: list[str]) -> list[Setting]:
        """The folders of these tables, for the agent's sandbox. Such a list replaces the user's own."""
        folders = [os.path.dirname(table) for table in tables if as_url(table) is None]
        if self.kind.writable_folders is None or not folders:
            return []
        [place] = _within(self.root, [self.kind.writable_folders])
        users = value_at(load(os.path.join(self.kind.home(), os.path.basename(place.file))), place.keys) or []
        listed = value_at(load(place.file), place.keys)
        is_a_copy = listed is None or [folder for folder in listed if folder not in folders] == users
        return [place._replace(value=folder) for folder in [*(users if is_a_copy else ()), *folders]]

    def is_tracked(self, file: str) -> bool:
        with suppress(StateError):  # a project needs no git
            return bool(git(self.root, "ls-files", "--", f":(literal){file}", as_a_hook=False))
        return False

    def ignore_file(self) -> Path | None:
        """This clone's own, which isn't committed."""
        return None if (common := common_folder(self.root)) is None else common / "info/exclude"


def _within(folder: Path | str, settings: list[Setting]) -> list[Setting]:
    return [setting._replace(file=os.path.join(folder, setting.file)) for setting in settings]
