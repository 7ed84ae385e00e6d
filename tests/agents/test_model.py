"""Several authors and the user work in one file, with calls that overlap, fail and never end.

Each piece of work is a line of its own, so the test can tell without the hook's help what has been lost, and by whom.
"""

import json
import os
import shutil
import tempfile
from itertools import count
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from writeguard._agents.coding_agents import coding_agent
from writeguard._agents.hook_events import HookEvent
from writeguard._agents.incoming import Options
from writeguard._agents.saved import checkouts
from writeguard._agents.saved.record import Record

from ..support.checkout import Checkout

pytestmark = [pytest.mark.posix, pytest.mark.slow]

AGENTS = ["alice", "alice/first", "alice/second", "bob"]
START = [f"committed text number{number}" for number in range(6)]
COMMANDS = {
    "read": "cat file",
    "append": "echo >> file",
    "script": "./add-a-line",
    "tests": "./run-the-tests",
    "checkout": "git checkout .",
    "wipe": "./clean-up",
    "delete": "./clean-up-harder",
    "stale copy": "./generate",
    "commit": "./commit",
    "stash": "./stash",
    "pop": "./pop",
}
NAMED, HARMFUL = ("edit", "write", "append"), ("checkout", "wipe", "delete", "stale copy", "write")


def are_others(one, another):
    return one != another and one != another.partition("/")[0] and another != one.partition("/")[0]


class Crew:
    """The hook runs in this process. They are Codexes, since those are told apart by their events alone."""

    def __init__(self, checkout):
        self.checkout, self.file, self.numbers = checkout, checkout.root / "file", count()
        self.calls, self.heard = {}, dict.fromkeys(AGENTS, "")
        self.seen = {agent: list(START) for agent in AGENTS}
        self.saved, self.sure_authors = set(), {}  # The hook has had a chance to see these lines, and whose they are.
        self.lost, self.victims, self.names = set(), set(), {}
        for agent in AGENTS:
            self.step(agent, "read", 3, fails=False)

    def lines(self):
        return self.file.read_text().splitlines() if self.file.exists() else []

    def kept(self):
        in_git = self.checkout.run("sh", "-c", "git log -p --format= HEAD; git stash list -p").stdout
        return {*self.lines(), *(line[1:] for line in in_git.splitlines())}

    def step(self, who, action, steps, fails):
        """Take some steps of the agent's call, or of a new one. The user has no calls."""
        if who == "user":
            self.perform(who, action if action in ("wipe", "commit", "stash", "pop") else "script", self.new_line())
        elif action == "finish":
            self.calls.pop(who, None)
            self.send(who, "SubagentStop" if "/" in who else "Stop")
        else:
            call = self.calls.setdefault(who, self.call(who, action, fails))
            if not all(next(call, False) for _ in range(steps)):
                del self.calls[who]

    def new_line(self):
        return " ".join(f"{word}{next(self.numbers)}" for word in ("new", "useful", "work"))

    def call(self, who, action, fails):
        line = self.new_line()
        text = "".join(f"+{old}\n" for old in [*self.seen[who], line])
        patches = {"edit": f"*** Update File: file\n@@\n+{line}\n", "write": f"*** Add File: file\n{text}"}
        fields = {"tool_name": "apply_patch" if action in patches else "Bash", "tool_use_id": line}
        fields["tool_input"] = {"command": (COMMANDS | patches)[action]}
        at_the_start = self.lines()
        try:
            self.send(who, "PreToolUse", **fields)
        except ValueError as refusal:
            assert any(cause in str(refusal) for cause in ("has held", "is writing", "undo that", "would discard"))
            if "undo that" in str(refusal):
                self.seen[who] = at_the_start
            return
        if action != "read":
            self.saved.update(at_the_start)
        if action == "write":  # It drops nothing that is known to be another's, unless it has seen that.
            unseen = set(at_the_start) - set(self.seen[who])
            assert [line for line in unseen if self.sure_authors.get(line, who) != who] == []
        yield True
        if fails:  # Codex sends no second event then.
            return
        was_undisturbed = self.lines() == at_the_start
        self.perform(who, action, line)
        result = self.lines()
        yield True
        self.send(who, "PostToolUse", **fields)
        if action == "read":
            self.seen[who] = at_the_start
            return
        self.saved.update(self.lines())
        if action in NAMED and was_undisturbed and self.lines() == result:
            self.sure_authors[line] = who

    def perform(self, who, action, line):
        before, git = self.kept(), {"commit": "commit -am work", "stash": "stash", "pop": "stash pop"}
        if action in ("edit", "append", "script"):
            self.file.write_text("".join(f"{text}\n" for text in [*self.lines(), line]))
        elif action in ("write", "stale copy"):
            self.file.write_text("".join(f"{text}\n" for text in [*self.seen[who], line]))
        elif action in ("checkout", "wipe"):
            self.checkout.run("git", "checkout", "HEAD", "--", ".")
        elif action == "delete":
            self.file.unlink(missing_ok=True)
        elif action in git and self.checkout.run("git", *git[action].split()).returncode and action == "pop":
            # It has met a conflict, or has changed nothing.
            self.checkout.run("sh", "-c", "git ls-files -u | grep -q . && git reset --hard")
        if action in (*NAMED, "script", "stale copy") and who != "user":
            self.seen[who] = [*self.seen[who], line]
        self.lost |= (lost := before - self.kept())
        for line in lost & self.saved:
            author = self.sure_authors.pop(line, None)
            # While the author has a call running too, nobody can tell that it wasn't taking back its own work.
            if author is not None and are_others(author, who) and not self.is_running(author):
                self.victims.add((author, line))

    def is_running(self, author):
        with Record.locked(checkouts.Checkout.of(str(self.checkout.root))) as record:
            return any(not are_others(self.names[call.author.name], author) for call in record.calls)

    def send(self, who, name, **fields):
        session, _, subagent = who.partition("/")
        root = str(self.checkout.root)
        fields |= {
            "hook_event_name": name,
            "session_id": f"{session} {root}",
            "agent_id": subagent or None,
            "cwd": root,
        }
        event = HookEvent(coding_agent("codex"), fields, Options(table=str(self.checkout.table)))
        if output := event.handle():
            self.heard[who] += json.loads(output)["hookSpecificOutput"]["additionalContext"]
        self.names[event._author.name] = who

    def finish_and_judge(self):
        for who in AGENTS:
            self.step(who, "finish", 1, fails=False)
        for who in AGENTS:
            self.step(who, "tests", 3, fails=False)
        assert not self.checkout.table.exists() or self.checkout.held() == []
        kept = self.kept()
        with Record.locked(checkouts.Checkout.of(str(self.checkout.root))) as record:
            copies = [record.objects.read(loss.saved).decode() for loss in record.losses if loss.saved]
        assert self.saved - kept - {line for copy in copies for line in copy.splitlines()} == set()
        for author, line in self.victims:
            heard = self.heard[author] + self.heard[author.partition("/")[0]]
            assert line in kept or "undid" in heard or "was undone" in heard, (author, line)


def steps_of(*actions):
    who = st.sampled_from([*AGENTS, "user"])
    step = st.tuples(who, st.sampled_from(actions), st.sampled_from([3, 3, 3, 2, 1]), st.sampled_from([0, 0, 0, 0, 1]))
    return st.lists(step, min_size=8, max_size=16)


@pytest.fixture
def play(sandbox, tmp_path, monkeypatch):
    template = Checkout.create(sandbox, tmp_path / "template")
    (template.root / "file").write_text("".join(f"{line}\n" for line in START))
    template.commit()
    monkeypatch.setattr("writeguard._agents.call_locks._LONGEST_WAIT", 0)
    monkeypatch.setattr("writeguard._agents.saved.notices._TIME_TO_WRITE", 0)
    # Only the last few of an author's own reverts stay in the list, and the judge looks for every line there.
    monkeypatch.setattr("writeguard._agents.saved.losses._MOST_MINOR", 1000)

    def play(script):
        with tempfile.TemporaryDirectory(dir=tmp_path) as folder:
            root = shutil.copytree(template.root, Path(os.path.realpath(folder), "shop"))
            crew = Crew(Checkout(sandbox, root))
            for step in script:
                crew.step(*step)
            crew.finish_and_judge()
        return crew

    return play


fewer = settings(max_examples=settings().max_examples // 4)  # Each example starts git a few hundred times.


@pytest.mark.timeout(600)
@fewer
@given(steps_of(*COMMANDS, *NAMED, *NAMED, "finish"))
@example([("alice", "edit", 3, 0), ("bob", "wipe", 3, 0)])
@example([("alice", "edit", 3, 0), ("bob", "stale copy", 3, 0)])
@example([("alice", "edit", 3, 0), ("bob", "write", 3, 0)])
@example([("alice", "edit", 2, 0), ("bob", "tests", 3, 0), ("bob", "wipe", 3, 0)])
@example(  # A command that goes on after its own write is not the author of all later changes to that file.
    [
        *[("alice", "script", 3, 0), ("bob", "checkout", 2, 0), ("alice", "delete", 3, 0)],
        *[("alice", "append", 3, 0), ("bob", "tests", 3, 0), ("bob", "write", 3, 0)],
    ]
)
@example(  # Having git put a file back is not reading it.
    [
        ("alice", "append", 3, 0),
        ("user", "commit", 3, 0),
        ("bob", "delete", 3, 0),
        ("bob", "checkout", 3, 0),
        ("bob", "write", 3, 0),
    ]
)
def test_whatever_was_seen_and_is_gone_is_saved_and_its_author_has_heard(play, script):
    play(script)


@pytest.mark.timeout(600)
@fewer
@given(steps_of(*(action for action in (*COMMANDS, *NAMED, "finish") if action not in HARMFUL)))
def test_where_nothing_is_lost_nobody_is_alarmed(play, script):
    crew = play(script)
    assert crew.lost or [who for who, text in crew.heard.items() if "undid" in text or "undone" in text] == []
