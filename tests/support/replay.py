"""A stand-in for a coding agent: a real process, which sends its hook what the real agent was recorded to send."""

import json
import sys
from collections import namedtuple
from contextlib import contextmanager
from copy import copy
from subprocess import PIPE
from uuid import uuid4

from .common import PROJECT

RECORDED = PROJECT / "tests/agents/recorded"
BEFORE = ("PreToolUse", "BeforeTool", "tool.execute.before")
HEARD = ("PreToolUse", "PostToolUse", "PostToolUseFailure", "AfterTool", "tool.execute.after")  # by the model
Result = namedtuple("Result", "returncode stdout stderr")


class StandIn:
    """`read`, `write`, `replace` and `shell` return why the hook blocked them. If it didn't, they do the work."""

    def __init__(self, checkout, kind, process, arguments):
        self.root, self.kind, self.process, self.arguments = checkout.root, kind, process, arguments
        self.steps = json.loads((RECORDED / f"{kind}.json").read_text())
        self.session, self.subagent, self.told = str(uuid4()), None, []

    def read(self, name):
        return self._tool("read", name, lambda: None)

    def write(self, name, text="written\n"):
        return self._tool("write", name, lambda: (self.root / name).write_text(text))

    def replace(self, name, more="more\n"):
        return self._tool("replace", name, lambda: (self.root / name).write_text((self.root / name).read_text() + more))

    def shell(self, command, runs=True):
        before, *after = self._events("shell", command=command)
        if (refusal := self.send(before)) is None and runs:
            for event in self._events("failed shell", command=command)[1:] if self.run(command).returncode else after:
                self.send(event | {"tool_use_id": before.get("tool_use_id")})
        return refusal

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
        return self.run(f"writeguard-hook --for {self.kind} {self.arguments}", {}, input=json.dumps(event))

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

    def _tool(self, step, name, work):
        before, *after = self._events(step, name)
        if (refusal := self.send(before)) is None:
            work()
            for event in after:
                self.send(event)
        return refusal

    def _events(self, step, name="", command=None):
        text = json.dumps(self.steps[step])
        for mark, value in {"/ROOT/FILE": self.root / name, "/ROOT": self.root, "SESSION": self.session}.items():
            text = text.replace(mark, json.dumps(str(value))[1:-1])
        events = [event | ({"agent_id": self.subagent} if self.subagent else {}) for event in json.loads(text)]
        return events if command is None else [event | {"tool_input": {"command": command}} for event in events]


@contextmanager
def standing_in(checkout, kind, arguments="", **options):
    command = [sys.executable, PROJECT / "tests/children/stand_in_agent.py"]
    with checkout.sandbox.popen(command, stdin=PIPE, stdout=PIPE, **checkout.options(**options)) as process:
        agent = StandIn(checkout, kind, process, arguments)
        agent.start()
        yield agent
