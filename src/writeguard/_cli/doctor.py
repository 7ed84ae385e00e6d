"""The command `doctor`: whether each coding agent is guarded in this checkout."""

import json
import os
import subprocess
from argparse import Namespace
from collections.abc import Iterator
from contextlib import suppress
from shutil import which

from .. import WriteGuardError
from .._agents import settings
from .._agents.coding_agents import coding_agents
from .._agents.coding_agents.description import PROGRAM, PROGRAM_KEY, CodingAgent, hook_line
from .._agents.settings import Unusable, earlier_forms, is_there
from .._agents.setup import Setup, agents_set_up, can_note_a_program, git_bash, noted_program
from .._internal import Project
from .._platform import IS_WINDOWS
from .._values.file_paths import LiteralName
from .locating import project_for
from .output import say


def doctor(options: Namespace) -> int:
    project, status = project_for(options), 0
    for kind in sorted(coding_agents(), key=lambda kind: kind.name):
        setup = Setup(kind, project.root)
        if not _was_set_up(setup):
            say(f"{kind.name}: not set up. To guard it, run: writeguard init {kind.name}")
        elif faults := _all_faults(setup, project):
            say(f"{kind.name}: not guarded.", *(f"  {fault}" for fault in faults))
            status = 1
        elif _depends_on_the_path(setup):
            say(f"{kind.name}: guarded only while {PROGRAM} is on its PATH. Run again: writeguard init {kind.name}")
        elif _is_guarded_in_subfolders(setup):
            say(f"{kind.name}: guarded.")
        else:
            say(f"{kind.name}: guarded if started at the root. For subfolders, run: writeguard init {kind.name} --user")
    return status


def _was_set_up(setup: Setup) -> bool:
    with suppress(OSError), open(setup.hooks()[0].file, "rb") as file:
        if PROGRAM.encode() in file.read():
            return True
    return setup.kind.name in agents_set_up(setup.root)


def _depends_on_the_path(setup: Setup) -> bool:
    """Return whether the hooks need writeguard on the PATH, as they do in a new clone, or with outdated settings."""
    is_unnoted = noted_program(setup.root) is None and can_note_a_program(setup.root)
    return is_unnoted or any(map(earlier_forms, setup.hooks() + setup.server()))


def _is_guarded_in_subfolders(setup: Setup) -> bool:
    with suppress(Unusable):
        by_the_user = agents_set_up(setup.root) and all(map(is_there, setup.users_hooks()))
        return bool(by_the_user) or setup.kind.applies_in_subfolders
    return setup.kind.applies_in_subfolders


def _all_faults(setup: Setup, project: Project) -> list[str]:
    faults: list[str] = []
    try:
        faults += _faults(setup, project)
    except (WriteGuardError, ValueError, OSError) as error:
        faults.append(str(error))
    return list(dict.fromkeys(faults))


def _faults(setup: Setup, project: Project) -> Iterator[str]:
    kind, again = setup.kind, f"Run: writeguard init {setup.kind.name}"
    if fault := setup.fault_of_the_system():
        yield fault
    if not all(is_there(setting) or earlier_forms(setting) for setting in setup.hooks()):
        yield f"Some of its hooks are missing from {setup.hooks()[0].file}, or have been changed. {again}"
    needed = setup.folders_for([project.table])
    for folder in (setting for setting in setup.writable([project.table]) if setting.value in needed):
        listed = settings.value_at(settings.load(folder.file), folder.keys)
        users = folder._replace(file=os.path.join(kind.home(), os.path.basename(folder.file)))
        if not is_there(users if listed is None else folder) or not os.path.isdir(folder.value):
            yield f"Its sandbox can't write to {folder.value}. {again}"
        for gone in (name for name in listed or () if name not in needed and not os.path.isdir(name)):
            yield f"No command can run in its sandbox, since {gone} is missing. Take that out of {folder.file}."
    yield from kind.faults(str(setup.root), kind.home(), settings.load)
    if (noted := noted_program(setup.root)) is not None and which(noted) is None:
        yield f"{noted}, which git's setting {PROGRAM_KEY} names, is missing, so its writes are blocked. {again}"
    elif noted is None and which(PROGRAM) is None:
        yield f"{PROGRAM} isn't on the PATH, so its hooks do nothing. {again}"
    elif (fault := _try_the_hook(kind, project)) is not None:
        yield fault


def _try_the_hook(kind: CodingAgent, project: Project) -> str | None:
    """Return a fault unless the hook blocks a write to a held file. The lock is a reader's, so no history is left."""
    holder = f"doctor-{os.urandom(4).hex()}"
    events = {moment: name for name, moment in kind.events.items()}
    shell = "sh" if not IS_WINDOWS else git_bash() if kind.on_windows == "git bash" else None
    call = {"tool_name": kind.shell, "tool_input": {"command": f"tee .{holder}"}}

    def send(event: str) -> subprocess.CompletedProcess[str]:
        fields = {"hook_event_name": event, "session_id": holder, "cwd": str(project.root), **call}
        arguments = ["--for", kind.name]
        if shell is None:
            line = [noted_program(project.root) or PROGRAM, *arguments]
        else:
            line = [shell, "-c", hook_line(kind, event, arguments)]
        return subprocess.run(
            line, input=json.dumps(fields), capture_output=True, encoding="utf-8", errors="replace", cwd=project.root
        )

    # If this is refused, another holds the whole checkout, which serves as well.
    with project.guard() as guard, guard.connect(holder) as connection:
        guard.request(connection, read=LiteralName(f".{holder}"))
        result = send(events["before"])
    send(events["exit"])
    if result.returncode == 2 and f"can't write .{holder}" in result.stderr:
        return None
    return f"Its hook didn't block a write to a file that was held. {result.stderr.strip()[-300:]}".strip()
