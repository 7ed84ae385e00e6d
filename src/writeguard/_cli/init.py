"""The command `init`. It works all changes out first, so that an error leaves nothing half done."""

import os
from argparse import Namespace
from collections import defaultdict
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from shutil import which

from .._agents import settings
from .._agents.coding_agents import coding_agent
from .._agents.coding_agents.description import PROGRAM, PROGRAM_KEY, Setting
from .._agents.saved.checkouts import make_store, store_of
from .._agents.settings import Unusable
from .._agents.setup import (
    Setup,
    agents_set_up,
    can_note_a_program,
    installed_program,
    note_program,
    noted_program,
    save_notes,
)
from .._git import has_other_work_trees, shares_work_trees, work_trees
from .._internal import Access, explicit_table, find_root, required, table_in
from .._values.text import needs_extra
from ..state import read_state
from .output import say


def init(options: Namespace) -> int:
    if options.table is not None:
        raise ValueError("Settings that get committed can't name a table. Set WRITEGUARD_TABLE for the agents instead.")
    names = dict.fromkeys(name for given in options.agents for name in given.lower().replace(",", " ").split())
    root = required(find_root(options.root)).resolve()
    setups = [Setup(coding_agent(name), root) for name in names]
    had, shared = agents_set_up(root), shares_work_trees(str(root))
    agents = had - {*names} if options.remove else had | {*names}
    shares = options.share_worktrees or not agents or (bool(had) and shared)
    if shares != shared:
        _require_no_locks_to_split(root, shared)
    plan = _Plan(root, options.remove, explicit_table(None) or str(table_in(root, shares)))
    for setup in setups:
        plan.add(setup, options.user)
    plan.carry_out()
    save_notes(root, agents, shares)
    noted = noted_program(root)
    program = (noted if agents else None) if options.remove else installed_program()
    if is_noted_anew := program != noted and can_note_a_program(root):
        note_program(root, program)
        say(f"Took {PROGRAM_KEY} out of .git/config." if program is None else f"Noted {program} in .git/config.")
    if shares != shared and has_other_work_trees(str(root)):
        say("Work trees now share their locks." if shares else "Each work tree now has its own locks.")
    elif not (plan.texts or plan.by_hand or is_noted_anew) and (had, shared) == (agents, shares):
        say("Nothing had to change.")
    say(*plan.by_hand, *([] if options.remove else _advice(setups, options.user, root)))
    return 1 if plan.by_hand else 0


class _Plan:
    def __init__(self, root: Path, remove: bool, table: str) -> None:
        self._root, self._remove, self._table = root, remove, table
        self._folders: list[Path] = []
        self.texts: dict[Path, str] = {}
        self.by_hand: list[str] = []

    def add(self, setup: Setup, for_the_user: bool) -> None:
        wanted = setup.hooks()
        if for_the_user:
            wanted += setup.users_hooks()
        if self._remove or find_spec("mcp") is not None:
            wanted += setup.server()
        by_file = defaultdict(list)
        for setting in wanted + self._for_its_sandbox(setup):
            by_file[Path(setting.file)].append(setting)
        for file, group in by_file.items():
            self._change(file, group)

    def carry_out(self) -> None:
        for file in self.texts:
            folder = next(folder for folder in Path(os.path.realpath(file)).parents if folder.exists())
            if not folder.is_dir() or not os.access(folder, os.W_OK):
                raise ValueError(
                    f"Can't write {file}: {folder} is no folder that you may write to. Nothing was changed."
                )
        for folder in self._folders:
            if str(folder) == store_of(str(self._root)):
                make_store(str(self._root))
            Access.make_folder(folder)
        for file, text in self.texts.items():
            verb = "Removed" if not text else "Changed" if file.exists() else "Made"
            settings.save(file, text)
            say(f"{verb} {file.relative_to(self._root) if file.is_relative_to(self._root) else file}.")
            for folder in () if text else (f for f in file.parents if self._root in f.parents):
                with suppress(OSError):  # The folder has more in it.
                    folder.rmdir()

    def _for_its_sandbox(self, setup: Setup) -> list[Setting]:
        """Return the settings that let the sandbox write.

        They have paths of this machine, so git is told to ignore them.
        """
        tables = [self._table, *(str(table_in(self._root, shared)) for shared in (True, False) if self._remove)]
        try:
            wanted = setup.writable(list(dict.fromkeys(tables)))
        except Unusable as error:
            self.by_hand.append(f"{error} Mend it, and run this again.")
            return []
        if not wanted:
            return []
        file, keys = Path(wanted[0].file), wanted[0].keys
        ours = [] if self._remove else [x for x in wanted if x.value in setup.folders_for([self._table])]
        self._folders += (Path(setting.value) for setting in ours)
        if setup.is_tracked(str(file)):
            users = os.path.join(setup.kind.home(), file.name)
            if missing := [
                x for x in ours if not settings.is_there(x) and not settings.is_there(x._replace(file=users))
            ]:
                self.by_hand.append(f"{file} is tracked by git. So add this to {'.'.join(keys)} in {users}:")
                self.by_hand += settings.lines_for(file, missing).splitlines()
            return []
        if (ignore_file := setup.ignore_file()) is not None:
            self._ignore(ignore_file, f"# for writeguard\n/{file.relative_to(self._root)}\n")
        return wanted

    def _ignore(self, file: Path, lines: str) -> None:
        text = file.read_bytes().decode() if file.exists() else ""
        if self._remove and lines in text:
            self.texts[file] = text.replace(lines, "")
        elif not self._remove and lines not in text:
            self.texts[file] = text + ("" if text[-1:] in ("", "\n") else "\n") + lines

    def _change(self, file: Path, group: list[Setting]) -> None:
        with suppress(Unusable):
            is_done = all(settings.is_there(setting) != self._remove for setting in group)
            if is_done and not any(map(settings.earlier_forms, group)):
                return
        try:
            text = settings.edited(file, group, self._remove)
        except Unusable as error:
            self.by_hand.append(
                f"{error} It is left as it is. {'Take this out of' if self._remove else 'Add this to'} it:"
            )
            self.by_hand += settings.lines_for(file, group).splitlines()
            return
        if not file.exists() or text.encode() != file.read_bytes():
            self.texts[file] = text


def _require_no_locks_to_split(root: Path, is_shared: bool) -> None:
    """Refuse while linked work trees hold locks. They are about to use other tables, where those would be free."""
    if explicit_table(None) is not None or not has_other_work_trees(str(root)):
        return
    trees = [Path(tree) for tree in work_trees(str(root)) if os.path.isdir(tree)]
    for table in {table_in(tree, is_shared) for tree in trees[1:]}:
        if table.exists() and (locks := read_state(table).locks):
            problem = f"This changes which locks the work trees share, and {locks[0].agent} holds some now."
            raise ValueError(f"{problem} Run it again when that work has ended. Nothing was changed.")


def _advice(setups: list[Setup], for_the_user: bool, root: Path) -> list[str]:
    lines = [f"{setup.kind.title}: {setup.kind.advice}" for setup in setups if setup.kind.advice]
    if not for_the_user and (names := [setup.kind.name for setup in setups if not setup.kind.applies_in_subfolders]):
        lines.append(f"Started in a subfolder, {' or '.join(names)} isn't guarded until you run this with --user.")
    lines += filter(None, (setup.fault_of_the_system() for setup in setups))
    if find_spec("mcp") is None:
        lines.append(f"{needs_extra('The MCP server', 'mcp')}. The hooks work without it.")
    if find_spec("tree_sitter_bash") is None:
        lines.append(f"{needs_extra('Checking most shell commands beforehand', 'agents')}. Files are saved without it.")
    if noted_program(root) is None and which(PROGRAM) is None:
        lines.append(f"{PROGRAM} isn't on your PATH. The hooks do nothing until it is on the agents'.")
    return [*lines, "Then try the set-up with: writeguard doctor"]
