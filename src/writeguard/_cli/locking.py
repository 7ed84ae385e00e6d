"""The commands `lock`, `unlock`, `renew` and `check`."""

import os
from argparse import Namespace
from pathlib import Path

import msgspec

from .. import LockConflict
from .._project import leases
from .._project.agents import required_agent, stated_agent
from .._project.git import git
from .._project.leases import Leases
from .._project.project import Project
from .._values.arguments import places
from .._values.file_paths import LiteralName
from .._values.text import in_ascii
from .names import Typed, is_in, project_for, wanted
from .output import say, warn


def lock(options: Namespace) -> int:
    agent = required_agent(options.agent)
    project, paths, reads = wanted(options)
    with project.guard() as guard:
        try:
            locks = Leases(guard, project.style, agent).lock(paths, reads, options.ttl, options.note, options.wait)
        except LockConflict as refusal:
            answer = {"granted": False, "reason": str(refusal), "denied": refusal.denied}
            say(_as_json(answer) if options.json else str(refusal))
            return 1
        now = guard.now()
    say(*([_as_json({"granted": True, "locks": locks})] if options.json else (leases.held(x, now) for x in locks)))
    return 0


def unlock(options: Namespace) -> int:
    agent = required_agent(options.agent)
    project, names = _named(options)
    asked = places(project.style, tuple(names)).paths
    with project.guard() as guard:
        outcome = Leases(guard, project.style, agent).unlock(names)
    say(*leases.unlocked(agent, outcome, asked))
    return 1 if outcome.remaining else 0


def renew(options: Namespace) -> int:
    agent = required_agent(options.agent)
    with project_for(options).guard() as guard:
        locks, now = guard.renew_all(agent, options.ttl), guard.now()
    say(*[leases.held(lock, now) for lock in locks] or [f"{agent} holds nothing."])
    return 0


def check(options: Namespace) -> int:
    if options.staged == bool(options.paths):
        raise ValueError("check takes either paths or --staged.")
    agent = stated_agent(options.agent)
    project, names = _staged(options) if options.staged else _named(options)
    if not (paths := list(dict.fromkeys(map(project.style.normalize, names)))):
        say("Nothing is staged.")
        return 0
    with project.guard() as guard:
        denied = leases.in_the_way(guard, agent, names)
    say(f"{leases.free(paths, agent)}." if denied is None else str(denied))
    return 0 if denied is None else 1


def _named(options: Namespace) -> tuple[Project, list[LiteralName]]:
    names = Typed(warn).names(options.paths)
    return project_for(options, names), names


def _staged(options: Namespace) -> tuple[Project, list[LiteralName]]:
    top = os.fsdecode(git(Path.cwd(), "rev-parse", "--show-toplevel", as_a_hook=True)).removesuffix("\n")
    # Without rename detection, a rename is a deletion and an addition, so both of its ends are listed.
    listing = ("-c", "diff.relative=false", "diff", "--cached", "--name-only", "-z", "--no-renames")
    output = git(Path.cwd(), *listing, "--ignore-submodules=none", as_a_hook=True)
    # A name that isn't UTF-8 can't be locked, but the folders above it can, and those keep their spelling.
    names = [LiteralName(os.path.join(top, name)) for name in output.decode(errors="replace").split("\0")[:-1]]
    project = project_for(options, [top])
    return project, [name for name in names if is_in(project.style, name)]


def _as_json(answer: object) -> str:
    return in_ascii(msgspec.json.encode(answer))
