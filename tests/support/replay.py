"""A stand-in for a coding agent: a real process, which sends its hook what the real agent was recorded to send."""

import json
import sys
from collections import namedtuple
from contextlib import contextmanager
from copy import copy
from subprocess import PIPE
from uuid import uuid4

from .checkout import PROGRAMS
from .common import PROJECT

RECORDED = PROJECT / "tests/agents/recorded"
BEFORE = ("PreToolUse", "BeforeTool", "tool.execute.before")
# The model hears what the hook says at these.
HEARD = (
    "UserPromptSubmit",
    "PreToolUse",
    "PostToolUse",
    "PostToolUseFailure",
    "BeforeAgent",
    "AfterTool",
    "tool.execute.after",
)
Result = namedtuple("Result", "returncode stdout stderr")


class OpenCall:
    """A call whose first event has been sent. `refusal` is why the hook blocked it, if it did."""

    def __init__(self, agent, events):
        self.agent, (self.before, *self.after) = agent, events
        self.refusal = agent.send(self.before)

    def end(self):
        for event in self.after:
            self.agent.send(event)

    def around(self, work):
        if self.refusal is None:
            work()
            self.end()
        return self.refusal


class StandIn:
    """Each tool returns why the hook blocked it. If the hook didn't, the tool does its work."""

    def __init__(self, checkout, kind, process, arguments):
        self.root, self.kind, self.process, self.arguments = checkout.root, kind, process, arguments
        self.steps = json.loads((RECORDED / f"{kind}.json").read_text())
        self.session, self.subagent, self.told = str(uuid4()), None, []

    def read(self, name, **arguments):
        return self.begin("read", name, **arguments).around(lambda: None)

    def write(self, name, text="written\n"):
        return self.begin_write(name, text).around(lambda: (self.root / name).write_text(text))

    def edit(self, name, old, new):
        file = self.root / name
        return self.begin_edit(name, old, new).around(lambda: file.write_text(file.read_text().replace(old, new, 1)))

    def replace(self, name, more="more\n"):
        """An edit that adds a line at the end."""
        file = self.root / name
        last = file.read_text().splitlines()[-1]
        return self.begin_edit(name, last, f"{last}\n{more}").around(lambda: file.write_text(file.read_text() + more))

    def shell(self, command, runs=True):
        """A command that doesn't run is one that the user has declined, so the answer ends."""
        call = self.begin("shell", command=command)
        if call.refusal is None and runs:
            self.result = self.run(command)
            if self.result.returncode:
                same = {key: call.before[key] for key in ("tool_input", "tool_use_id") if key in call.before}
                call.after = [event | same for event in self._events("failed shell")[1:]]
            call.end()
        elif call.refusal is None:
            self.finish()
        return call.refusal

    def begin(self, step, name="", tool=None, **arguments):
        events = self._events(step, name)
        same = {"tool_input": ({} if tool else events[0]["tool_input"]) | arguments} | (
            {"tool_name": tool} if tool else {}
        )
        same |= {"tool_use_id": uuid4().hex} if "tool_use_id" in events[0] else {}
        return OpenCall(self, [event | same for event in events])

    def begin_write(self, name, text):
        if self.kind == "codex":
            return self.begin("write", command=f"*** Add File: {self.root / name}\n{_marked('+', text)}*** End Patch")
        return self.begin("write", name, content=text)

    def begin_edit(self, name, old, new):
        if self.kind == "codex":
            lines = _marked("-", old) + _marked("+", new)
            return self.begin("replace", command=f"*** Update File: {self.root / name}\n@@\n{lines}*** End Patch")
        keys = ("oldString", "newString") if self.kind == "opencode" else ("old_string", "new_string")
        return self.begin("replace", name, **dict(zip(keys, (old, new), strict=True)))

    def start_editing(self, name):
        """The call stays open, and so keeps its lock."""
        return self.begin_edit(name, "old", "new").refusal

    def heard(self):
        """All that the model has been told since this was last called."""
        told, self.told[:] = "\n".join(self.told), []
        return told

    def start(self):
        for event in self._events("start"):
            self.send(event)

    def prompt(self):
        self.send(self._events("start")[-1])

    def finish(self):
        own_event = {"hook_event_name": "SubagentStop"} if self.subagent and self.kind != "opencode" else {}
        self.send(self._events("exit")[0] | own_event)

    def exit(self, **fields):
        self.send(self._events("exit")[-1] | fields)

    def child(self, name):
        child = copy(self)
        child.subagent, child.told = name, []
        return child

    def run(self, command, variables=None, **options):
        """As its shell would, with no hook."""
        own = {
            "claude": {"CLAUDECODE": "1", "CLAUDE_CODE_SESSION_ID": self.session},
            "codex": {"CODEX_SESSION_ID": self.session},
            "gemini": {"GEMINI_CLI": "1"},
            "opencode": {"OPENCODE_PID": str(self.process.pid)},
        }[self.kind]
        order = [command, own if variables is None else variables, {"input": "", **options}]
        print(json.dumps(order), file=self.process.stdin, flush=True)
        return Result(*json.loads(self.process.stdout.readline()))

    def hook(self, event):
        return self.run(f"{PROGRAMS}/writeguard-hook --for {self.kind} {self.arguments}", {}, input=json.dumps(event))

    def send(self, event):
        result = self.hook(event)
        if result.returncode == 2 and event["hook_event_name"] in BEFORE:
            return result.stderr
        assert (result.returncode, result.stderr) == (0, "")
        if result.stdout:
            assert event["hook_event_name"] in HEARD
            self.told.append(json.loads(result.stdout)["hookSpecificOutput"]["additionalContext"])
        return None

    def before(self, step, name="", **arguments):
        event = self._events(step, name)[0]
        return event | {"tool_input": event["tool_input"] | arguments}

    def _events(self, step, name=""):
        text = json.dumps(self.steps[step])
        for mark, value in {"/ROOT/FILE": self.root / name, "/ROOT": self.root, "SESSION": self.session}.items():
            text = text.replace(mark, json.dumps(str(value))[1:-1])
        return [event | ({"agent_id": self.subagent} if self.subagent else {}) for event in json.loads(text)]


def _marked(mark, text):
    return "".join(f"{mark}{line}\n" for line in text.splitlines())


@contextmanager
def standing_in(checkout, kind, arguments="", session=None, **options):
    command = [sys.executable, PROJECT / "tests/children/stand_in_agent.py"]
    with checkout.sandbox.popen(command, stdin=PIPE, stdout=PIPE, **checkout.options(**options)) as process:
        agent = StandIn(checkout, kind, process, arguments)
        agent.session = session or agent.session
        agent.start()
        yield agent
