"""One event of a coding agent, from its JSON to the hook's answer."""

import json
import os
import stat
import time
from typing import TYPE_CHECKING, Any

from .._git import TABLE_VARIABLE
from .._platform.file_names import real_name
from .._values.text import excerpt, needs_extra, printable
from . import activity
from .activity import Author, OpenCall, work_of
from .coding_agents.description import CodingAgent
from .coding_agents.tools import unknown_tool
from .effects import Effects, NoParser
from .incoming import Options, field, folder_in
from .owners import explicit_agent, name_for
from .saved.checkouts import Checkout
from .saved.objects import id_of
from .sessions import ProcessId, Session, SessionFolder, digest, key_of, sandbox_of, starter, sweep

if TYPE_CHECKING:
    from .tool_calls import ToolCalls

_MOST_SHOWN = 30_000  # An agent may cut a command's output short beyond this many bytes.
_MOST_READ = 50_000  # It may cut a reading tool's output short beyond this many.


class HookEvent:
    def __init__(self, kind: CodingAgent, fields: dict[str, Any], options: Options) -> None:
        self._kind, self._fields, self._options = kind, fields, options
        self._name = field(fields, "hook_event_name", str) or ""
        if self._name not in kind.events:
            raise ValueError(f"{excerpt(self._name)} is no event of {kind.title} that writeguard knows.")
        self.moment = kind.events[self._name]
        self.may_write = self.moment == "before"  # This stays true until the call is known to write nothing.
        self._calls: ToolCalls | None = None
        self._lacks_a_parser = False

    def handle(self) -> str:
        """Act on the event, and return what to print.

        Raises:
            ValueError: The tool call is blocked, for the reason that the model should be given.
        """
        effects = self._effects() if self.moment == "before" else Effects()
        self.may_write = effects.may_write
        self._identify()
        if self.moment == "before":
            self._before(effects)
        elif self.moment in ("after", "failure"):
            self._after()
        elif self.moment == "start":
            sweep()
        else:
            self._end_of_answer()
        return self._answer()

    def telling(self, lines: list[str], for_the_user: list[str]) -> str:
        """Return the output that tells the model and the user something, if they listen at this event."""
        if self._name not in self._kind.listens_at or not (lines or for_the_user):
            return ""
        text = "\n".join(f"writeguard: {printable(line)}" for line in lines + for_the_user)
        output: dict[str, object] = {"hookSpecificOutput": {"hookEventName": self._name, "additionalContext": text}}
        if self._kind.name == "cursor":
            output["additional_context"] = text
        if for_the_user:
            output["systemMessage"] = "\n".join(f"writeguard: {printable(line)}" for line in for_the_user)
        return json.dumps(output)

    # Who has sent it

    def _identify(self) -> None:
        agent_process, fields = starter(), self._fields
        self._session = self._recorded_session(agent_process)
        subagent = field(fields, "agent_id", str) or ""
        owner = "/".join(filter(None, (self._session.name, subagent)))
        # One process of opencode has several conversations. Each is an author of its own, and an owner under the first.
        conversation = field(fields, "root_session_id", str) or self._session.id or self._session.key
        self._author = Author.of(self._kind.name, conversation, "" if subagent == conversation else subagent, owner)

    def _recorded_session(self, agent_process: ProcessId | None) -> Session:
        id = field(self._fields, "session_id", str)
        running_as = None if self._kind.is_known_by_session else agent_process or sandbox_of(self._kind.name)
        if not (identity := running_as or id):
            raise ValueError("The input has no 'session_id' to tell this agent from others.")
        with (folder := SessionFolder(key := key_of(self._kind.name, identity))).locked():
            if (known := folder.session()) is None:
                explicit = explicit_agent(self._options.agent)
                session = Session(key, self._kind.name, name_for(key, explicit), explicit, None, None)
            names_a_table = bool(self._options.table or os.environ.get(TABLE_VARIABLE))
            session = (known or session)._replace(id=id, process=agent_process, names_a_table=names_a_table)
            if self.moment == "exit" and not self._fields.get("agent_id"):
                folder.clear()
            elif session != known:
                folder.write("session", session)
        return session

    # What it means

    def _effects(self) -> Effects:
        if (name := field(self._fields, "tool_name", str)) is None:
            raise ValueError("The input has no 'tool_name'.")
        folder, arguments = folder_in(self._fields), self._fields.get("tool_input")
        if (tool := self._kind.tools.get(name)) is None:
            return unknown_tool(name, arguments if isinstance(arguments, dict) else {}, folder)
        try:
            return tool(field(self._fields, "tool_input", dict) or {}, folder)
        except NoParser:
            self._lacks_a_parser = True
            return Effects.unknown()

    def _before(self, effects: Effects) -> None:
        checkouts = self._get_calls().begin(self._call_id(), effects) if effects.may_write else []
        is_a_tool = self._fields["tool_name"] != self._kind.shell
        reads = _whole_reads(effects.reads, _MOST_READ if is_a_tool else _MOST_SHOWN)
        with activity.changing(self._author) as changed:
            work = work_of(changed, self._author)
            changed["process"], work["last_call"] = self._session.process, time.time()
            changed["checkouts"] = list({*map(Checkout._make, changed["checkouts"]), *checkouts})
            work["calls"][self._call_id()] = OpenCall(checkouts=list(checkouts), reads=reads)
            for name, content in reads.items():
                if content is None:  # The read will fail, which shows the agent that there is no such file.
                    work["seen_files"][name] = None, time.time()
            for name, warning in self._calls.warnings.items() if self._calls else ():
                if name not in work["warned"]:
                    work["warned"].append(name)
                    work["news"].append(warning)
        if self._lacks_a_parser and self._calls is not None:
            self._calls.remark_once(checkouts, needs_extra("Checking a shell command beforehand", "agents"))

    def _after(self) -> None:
        has_succeeded = self.moment == "after" and not self._kind.has_failed(self._fields.get("tool_response"))
        with activity.changing(self._author) as changed:
            work = work_of(changed, self._author)
            work["last_call"] = time.time() if work["last_call"] else 0
            if (call := work["calls"].pop(self._call_id(), None)) is not None and has_succeeded:
                work["seen_files"] |= {name: (content, time.time()) for name, content in call["reads"].items()}
        checkouts = self._checkouts_here() if call is None else map(Checkout._make, call["checkouts"])
        if checkouts := [checkout for checkout in checkouts if os.path.isdir(checkout.folder)]:
            self._get_calls().end(checkouts, self._call_id(), has_succeeded)

    def _end_of_answer(self) -> None:
        """End the agent's calls.

        Its subagents may go on, unless it was interrupted, which only the next prompt may show.
        """
        here = self._checkouts_here()
        with activity.changing(self._author) as changed:
            was_working = bool(work_of(changed, self._author)["last_call"])
            was_cut_short = self.moment != "finish" and (self.moment != "prompt" or was_working)
            subagents_too = was_cut_short and not self._author.subagent
            for subagent, work in changed["work"].items():
                if subagents_too or subagent == self._author.subagent:
                    work.update({"last_call": 0, "calls": {}, "warned": [], "refusal": None})
            if self.moment == "exit" and self._author.subagent:
                del changed["work"][self._author.subagent]
            known = {
                checkout for checkout in map(Checkout._make, changed["checkouts"]) if os.path.isdir(checkout.folder)
            }
            changed["checkouts"] = [*(checkouts := known.union(here))]
        is_a_prompt = self.moment == "prompt"
        # At a prompt it always looks, since the user may have changed the files, or undone the agent's work.
        if open_checkouts := [checkout for checkout in checkouts if is_a_prompt or os.path.isdir(checkout.folder)]:
            self._get_calls().abandon(open_checkouts, subagents_too, always_looks=is_a_prompt)

    def _answer(self) -> str:
        remarks = [] if self._calls is None else self._calls.remarks
        current = activity.activity_of(self._author)
        work = work_of(current, self._author)
        if self._name not in self._kind.listens_at:
            if remarks:
                with activity.changing(self._author) as changed:
                    work_of(changed, self._author)["remarks"] += remarks
            return ""
        news: list[str] = []
        if work["news"] or work["remarks"]:
            with activity.changing(self._author) as changed:
                work = work_of(changed, self._author)
                news, remarks = work["news"], work["remarks"] + remarks
                work.update({"news": [], "remarks": []})
        for checkout in map(Checkout._make, current["checkouts"]):
            if os.path.exists(checkout.mark_of_news(self._author.session)):
                news += self._get_calls().take_news(checkout)
        return self.telling(news, remarks)

    def _checkouts_here(self) -> list[Checkout]:
        checkout = self._get_calls().checkout_of(real_name(folder_in(self._fields)))
        return [] if checkout is None else [checkout]

    def _call_id(self) -> str:
        fields = self._fields
        return digest(fields.get("tool_use_id") or [fields.get("tool_name"), fields.get("tool_input")])

    def _get_calls(self) -> "ToolCalls":
        if self._calls is None:
            from .tool_calls import ToolCalls

            self._calls = ToolCalls(self._session, self._author, folder_in(self._fields), self._options)
        return self._calls


def _whole_reads(reads: dict[str, int], most_bytes: int) -> dict[str, str | None]:
    """Return the id of each file's content, if the model will be shown all of it. A missing file has `None`."""
    contents: dict[str, str | None] = {}
    for name, most_lines in reads.items():
        try:
            status = os.stat(name)
            if (most_bytes := most_bytes - status.st_size) < 0:
                return {}
            if stat.S_ISREG(status.st_mode):
                with open(name, "rb") as file:
                    content = file.read()
                if content.count(b"\n", 0, -1) < most_lines:
                    contents[real_name(name)] = id_of(content)
        except FileNotFoundError:
            contents[real_name(name)] = None
        except (OSError, ValueError):
            continue
    return contents
