"""The command `doctor`: whether each coding agent is guarded in this checkout."""

import json
import os
import subprocess
from argparse import Namespace
from collections.abc import Iterator
from contextlib import suppress
from shutil import which

from .. import WriteGuardError
from .._platform import IS_WINDOWS
from .._project import settings
from .._project.coding_agents import coding_agents
from .._project.coding_agents.description import PROGRAM, CodingAgent, command
from .._project.enrolment import Enrolment
from .._project.project import Project
from .._project.settings import Unusable, is_there
from .._project.setup import Setup
from .._values.file_paths import LiteralName
from .names import project_for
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
        elif _is_guarded_in_subfolders(setup):
            say(f"{kind.name}: guarded.")
        else:
            say(f"{kind.name}: guarded if started at the root. For subfolders, run: writeguard init {kind.name} --user")
    return status


def _was_set_up(setup: Setup) -> bool:
    with suppress(OSError), open(setup.hooks()[0].file, "rb") as file:
        if PROGRAM.encode() in file.read():
            return True
    return setup.kind.name in Enrolment(setup.root).agents()


def _is_guarded_in_subfolders(setup: Setup) -> bool:
    with suppress(Unusable):
        by_the_user = Enrolment(setup.root).agents() and all(map(is_there, setup.users_hooks()))
        return bool(by_the_user) or setup.kind.applies_in_subfolders
    return setup.kind.applies_in_subfolders


def _all_faults(setup: Setup, project: Project) -> list[str]:
    faults: list[str] = []
    try:
        faults += _faults(setup, project)
    except (WriteGuardError, ValueError, OSError) as error:
        faults.append(str(error))
    return faults


def _faults(setup: Setup, project: Project) -> Iterator[str]:
    kind, again = setup.kind, f"Run: writeguard init {setup.kind.name}"
    if IS_WINDOWS and not kind.works_on_windows:
        yield "On Windows its hooks are run by a shell that can't run ours. Start it under WSL."
    if not all(map(is_there, setup.hooks())):
        yield f"Some of its hooks are missing from {setup.hooks()[0].file}, or have been changed. {again}"
    for folder in setup.writable([project.table])[-1:]:
        listed = settings.value_at(settings.load(folder.file), folder.keys)
        users = folder._replace(file=os.path.join(kind.home(), os.path.basename(folder.file)))
        if not is_there(users if listed is None else folder) or not os.path.isdir(folder.value):
            yield f"Its sandbox can't write to the table's folder, {folder.value}. {again}"
        for gone in (name for name in listed or () if name != folder.value and not os.path.isdir(name)):
            yield f"No command can run in its sandbox, since {gone} is missing. Take that out of {folder.file}."
    yield from kind.faults(str(setup.root), kind.home(), settings.load)
    if which(PROGRAM) is None:
        yield f"{PROGRAM} isn't on the PATH, so its hooks do nothing. Add the folder that writeguard is installed in."
    elif (fault := _try_the_hook(kind, project)) is not None:
        yield fault


def _try_the_hook(kind: CodingAgent, project: Project) -> str | None:
    """It has to block a write to a file that is held. A reader's lock leaves nothing in the history."""
    holder = f"doctor-{os.urandom(4).hex()}"
    events = {moment: name for name, moment in kind.events.items()}
    call = {"tool_name": kind.shell, "tool_input": {"command": f"echo > .{holder}"}}

    def send(event: str) -> subprocess.CompletedProcess[str]:
        fields = {"hook_event_name": event, "session_id": holder, "cwd": str(project.root), **call}
        arguments = ["--for", kind.name]
        line = [PROGRAM, *arguments] if IS_WINDOWS else ["sh", "-c", command(arguments)]
        return subprocess.run(
            line, input=json.dumps(fields), capture_output=True, encoding="utf-8", errors="replace", cwd=project.root
        )

    # If it is refused, another has the whole checkout, which does as well.
    with project.guard() as guard, guard.connect(holder) as connection:
        guard.request(connection, read=LiteralName(f".{holder}"))
        result = send(events["before"])
    send(events["exit"])
    if result.returncode == 2 and f"can't write .{holder}" in result.stderr:
        return None
    return f"Its hook didn't block a write to a file that was held. {result.stderr.strip()[-300:]}".strip()
