"""Two agents and two subagents add lines to one file, with their events in any order. No write may drop a line.

Writes that no lock keeps apart don't overlap here, since the manual says that those can lose an edit.
"""

import os
import tempfile
from pathlib import Path
from typing import NamedTuple

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from writeguard._hooks.events import Event
from writeguard._hooks.incoming import Options
from writeguard._project.coding_agents import coding_agent
from writeguard._project.sessions import SessionFolder, sessions

pytestmark = [pytest.mark.posix, pytest.mark.slow]

OWNERS = ["alice", "alice/first", "alice/second", "bob"]
CALLS = {
    "read": ("Bash", "cat file"),
    "edit": ("apply_patch", "*** Update File: file"),
    "write": ("apply_patch", "*** Add File: file"),
    ">>": ("Bash", "echo >> file"),
    ">": ("Bash", "echo > file"),
}


class Call(NamedTuple):
    action: str
    steps: object


class Crew:
    """The hook runs in this process. They are Codexes, since those are told apart by their events alone."""

    def __init__(self, root):
        self.root, self.file = root, root / "file"
        self.seen, self.calls, self.lines = {owner: [] for owner in OWNERS}, {}, 0
        self.file.touch()
        for owner in OWNERS:
            self.send(owner, "SubagentStart" if "/" in owner else "SessionStart")

    def step(self, owner, action, count):
        """Takes up to `count` steps of the owner's call, or of a new one."""
        if owner not in self.calls:
            if action == "finish":
                self.send(owner, "SubagentStop" if "/" in owner else "Stop")
            if action == "finish" or self.would_overlap(owner, action):
                return
            self.calls[owner] = Call(action, self.call(owner, action))
        if not all(next(self.calls[owner].steps, False) for _ in range(count)):
            del self.calls[owner]

    def would_overlap(self, owner, action):
        writing = {other: call.action for other, call in self.calls.items() if "read" not in (action, call.action)}
        return any(">" in theirs or other.split("/")[0] == owner.split("/")[0] for other, theirs in writing.items())

    def call(self, owner, action):
        tool, command = CALLS[action]
        fields = {"tool_name": tool, "tool_input": {"command": command}}
        try:
            self.send(owner, "PreToolUse", **fields)
        except ValueError as refusal:
            assert "has held" in str(refusal) or "Read it again" in str(refusal)
            return
        yield True
        self.perform(owner, action)
        yield True
        self.send(owner, "PostToolUse", **fields)

    def perform(self, owner, action):
        there = self.file.read_text().split()
        if action == "read":
            self.seen[owner] = there
            return
        self.lines += 1
        self.seen[owner] = [*self.seen[owner], line := f"{owner}-{self.lines}"]
        new = [*there, line] if action in ("edit", ">>") else self.seen[owner]
        assert {*there} <= {*new}
        self.file.write_text("\n".join(new))

    def send(self, owner, name, **fields):
        session, _, subagent = owner.partition("/")
        fields |= {"hook_event_name": name, "session_id": f"{session} {self.root}", "agent_id": subagent or None}
        Event(coding_agent("codex"), fields | {"cwd": str(self.root)}, Options(root=str(self.root))).handle()


steps = st.tuples(st.sampled_from(OWNERS), st.sampled_from([*CALLS, "finish"]), st.sampled_from([3, 3, 2, 1]))


@pytest.mark.timeout(600)
@given(st.lists(steps, min_size=10, max_size=30))
@example([("alice/first", "edit", 3), ("alice", ">>", 3), ("alice", ">", 3)])
@example([("alice", "edit", 3), ("alice/first", "edit", 3), ("alice/first", "write", 3)])
def test_no_write_that_passes_drops_a_line(tmp_path, monkeypatch, script):
    monkeypatch.setattr("writeguard._hooks.events._start_watcher", lambda *_: os.getpid())
    with tempfile.TemporaryDirectory(dir=tmp_path) as root:
        crew = Crew(Path(root).resolve())
        for step in script:
            crew.step(*step)
    for session in sessions():  # or each example would sweep those of all the earlier ones
        with (folder := SessionFolder(session.key)).locked():
            folder.clear()
