"""One event of a coding agent, from its JSON to the hook's answer."""

import json
import os
import sys
import time
from typing import TYPE_CHECKING, Any

from .._platform.processes import start_detached
from .._project.agents import name_for, stated_agent
from .._project.coding_agents.description import CodingAgent
from .._project.effects import Effects
from .._project.processes import Process, process, starter
from .._project.sessions import Session, SessionFolder, digest, key_of, sessions
from .._values.text import excerpt, listing, printable
from . import activity
from .activity import ABSENT, Call, content_of, remember
from .incoming import Options, field, folder_in

if TYPE_CHECKING:
    from .tables import Tables


class Event:
    def __init__(self, kind: CodingAgent, fields: dict[str, Any], options: Options) -> None:
        self.may_block = True  # until it is known to write nothing
        self._kind, self._fields, self._options = kind, fields, options
        self._name = field(fields, "hook_event_name", str) or ""
        if self._name not in kind.events:
            raise ValueError(f"{excerpt(self._name)} is no event of {kind.title} that writeguard knows.")
        self._moment = kind.events[self._name]
        self._now = time.time()

    def handle(self) -> str:
        """Returns what to print.

        Raises:
            ValueError: The tool call is blocked, for the reason that the model should be given.
        """
        effects = self._effects() if self._moment == "before" else Effects()
        self.may_block = bool(effects.writes or effects.git)
        agent_process = starter()
        folder = SessionFolder(key := self._key(agent_process))
        if self._moment == "start":
            _sweep()
        with folder.locked():
            self._session = self._record(folder, key, agent_process)
            self._activity = activity.load(folder)
            self._subagent = field(self._fields, "agent_id", str)
            self._owner = "/".join(filter(None, (self._session.name, self._subagent)))
            self._work = self._activity["owners"].setdefault(self._owner, activity.new_work(self._now))
            try:
                self._act(effects)
                return self._news()
            finally:
                self._save(folder)

    # Who it is

    def _key(self, agent_process: Process | None) -> str:
        known_by = None if self._kind.is_known_by_session else agent_process
        if not (identity := known_by or field(self._fields, "session_id", str)):
            raise ValueError("The input has no 'session_id' to tell this agent from others.")
        return key_of(self._kind.name, identity)

    def _record(self, folder: SessionFolder, key: str, agent_process: Process | None) -> Session:
        if (known := folder.session()) is None:
            stated = stated_agent(self._options.agent)
            session = Session(key, self._kind.name, name_for(key, stated), stated, None, None)
        session = (known or session)._replace(id=field(self._fields, "session_id", str), process=agent_process)
        if session != known:
            folder.write("session", session)
        return session

    def _save(self, folder: SessionFolder) -> None:
        owners = self._activity["owners"]
        if self._moment == "exit" and not self._work["locks"]:
            del owners[self._owner]
        is_holding = any(work["locks"] for work in owners.values())
        if self._moment == "exit" and not self._subagent and not is_holding:
            folder.clear()
            return
        watcher = self._activity["watcher"]
        if is_holding and (watcher is None or Process(*watcher).has_ended()):
            self._activity["watcher"] = process(_start_watcher(self._session.key, self._options))
        folder.write(activity.FILE, self._activity)

    # What it does

    def _effects(self) -> Effects:
        if (name := field(self._fields, "tool_name", str)) is None:
            raise ValueError("The input has no 'tool_name'.")
        if (tool := self._kind.tools.get(name)) is None:
            return Effects()
        return tool(field(self._fields, "tool_input", dict) or {}, folder_in(self._fields))

    def _act(self, effects: Effects) -> None:
        if self._moment in ("before", "after", "failure"):
            self._work["last_call"] = self._now
        if self._moment == "before":
            self._before(effects)
        elif self._moment in ("after", "failure"):
            self._after()
        elif self._moment != "start":
            self._end()

    def _before(self, effects: Effects) -> None:
        work, notes = self._work, self._work["notes"]
        work["is_working"] = True
        if effects.writes or effects.git:
            self._tables().admit(effects)
        reads = {name: content_of(name) for name in map(os.path.realpath, effects.reads)}
        whole = {os.path.realpath(name): is_whole for name, is_whole in effects.writes.items()}
        writes = {name: content_of(name) for name in whole}
        known = [name for name in writes if whole[name] or name in reads or notes.get(name) == writes[name]]
        for name, content in reads.items():
            if content == ABSENT:  # the read will fail, and so tell the agent just that
                remember(notes, name, content)
        if reads or writes:
            work["calls"][self._call_id()] = Call(at=self._now, reads=reads, writes=writes, known=known)

    def _after(self) -> None:
        if (call := self._work["calls"].pop(self._call_id(), None)) is None:
            return
        notes = self._work["notes"]
        if self._moment == "after" and not self._kind.has_failed(self._fields.get("tool_response")):
            for name, content in call["reads"].items():
                remember(notes, name, content)
        changed = {name: now for name, before in call["writes"].items() if (now := content_of(name)) != before}
        unlocked = [name for name in changed if not self._holds(name)]
        shared = self._tables().record_writes(unlocked, call["at"]) if unlocked else set()
        for name, content in changed.items():
            is_shared = name in shared or activity.other_writer(self._activity, name, self._owner, call["at"])
            activity.note_writer(self._activity, name, self._owner, self._now)
            if name in call["known"] and not is_shared:
                remember(notes, name, content)

    def _holds(self, name: str) -> bool:
        files = (f"{root}/{path}" for root, held in self._work["locks"].items() for path in held.values())
        return os.path.normcase(name) in map(os.path.normcase, files)

    def _end(self) -> None:
        """Subagents may go on after their parent's answer, but not after an interrupt, which a prompt may reveal."""
        was_cut_short = self._moment != "finish" and (self._moment != "prompt" or self._work["is_working"])
        for owner, work in self._activity["owners"].items():
            if owner == self._owner:
                work.update({"is_working": False, "calls": {}, "lost": []})
            elif was_cut_short and not self._subagent:
                work["is_working"] = False
                work["lost"] += activity.held_paths(work)
        if any(work["locks"] and not work["is_working"] for work in self._activity["owners"].values()):
            from .watcher import end_finished_work

            end_finished_work(self._session, self._activity, self._options.table)

    def _news(self) -> str:
        if not self._work["lost"] or self._name not in self._kind.listens_at:
            return ""
        paths, self._work["lost"] = list(dict.fromkeys(self._work["lost"])), []
        text = f"writeguard: You lost your lock on {listing(paths)}. Others may have changed that, so read it again."
        return json.dumps({"hookSpecificOutput": {"hookEventName": self._name, "additionalContext": printable(text)}})

    def _call_id(self) -> str:
        fields = self._fields
        return digest(fields.get("tool_use_id") or [fields.get("tool_name"), fields.get("tool_input")])

    def _tables(self) -> "Tables":
        from .tables import Tables

        return Tables(self._session, self._activity, self._owner, self._options)


def _start_watcher(key: str, options: Options) -> int:
    from .._project.project import stated_table
    from ..state._shared_table import TABLE_VARIABLE

    # In full, since it starts in another folder. And not as an argument, since a URL's password would show there.
    environment = os.environ | {TABLE_VARIABLE: stated_table(options.table) or ""}
    return start_detached([sys.executable, "-P", "-m", f"{__package__}.watcher", key], environment)


def _sweep() -> None:
    """Agents that were killed, or whose exit has no event. One that holds locks is left to its watcher."""
    for session in sessions():
        if session.process is not None and session.process.has_ended():
            with (folder := SessionFolder(session.key)).locked():
                watcher = activity.load(folder)["watcher"]
                if folder.session() == session and (watcher is None or Process(*watcher).has_ended()):
                    folder.clear()
