"""Pinned copies of real coding agents, each with a scripted model and nothing but loopback. Benchmarks use them too."""

import json
import os
import queue
import shutil
import signal
import sys
import threading
from collections import defaultdict
from contextlib import contextmanager, suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE

from .checkout import PROGRAMS
from .common import PROJECT, until

INSTALLED = PROJECT / "tests/agents/node_modules/.bin"
MODEL, KEY = "http://127.0.0.1:8080", "made-up-key"
NO_NETWORK = ["unshare", "--net", *(["--map-root-user"] if os.geteuid() else [])]
TIME_TO_ANSWER = 100  # only a failing test waits this long


def save(file, text):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)


def merge(file, settings):
    save(file, json.dumps((json.loads(file.read_text()) if file.exists() else {}) | settings))


class Conversation:
    """What a test has the model do. Each call returns what the model is told next. A subclass has one agent's tools."""

    def __init__(self, session, name):
        self.session, self.name, self.root = session, name, session.root
        self.tools = None

    def hear(self):
        try:
            message = self.session.messages[self.name].get(timeout=TIME_TO_ANSWER)
        except queue.Empty:
            message = {}
        assert "heard" in message, f"The agent has stopped: {message}\n{self.session.log.read_text()[-3000:]}"
        self.tools = message["tools"]
        return message["heard"]

    def send(self, *calls):
        if self.tools is None:
            self.hear()
        print(json.dumps({"conversation": self.name, "calls": calls}), file=self.session.child.stdin, flush=True)

    def call(self, name, arguments, **more):
        self.send({"name": name, "input": arguments, **more})
        return self.hear()

    def finish(self):
        self.send()

    def subagents(self, *names):
        """They run side by side. The parent is silent until `hear`, which returns once they have finished."""
        self.send(*(self.delegation(f"[script {name}]") for name in names))
        return [type(self)(self.session, name) for name in names]

    def exit(self):
        """Finish each answer that the agent still asks for."""

        def has_exited():
            if not self.session.messages[self.name].empty() and "heard" in self.session.messages[self.name].get():
                self.finish()
            return self.session.child.poll() is not None

        self.finish()
        until(has_exited)

    @staticmethod
    def trust(checkout):
        """The steps that `init` leaves to the user."""


class Claude(Conversation):
    program = "claude"

    @staticmethod
    def prepare(home, root):
        variables = {"ANTHROPIC_BASE_URL": MODEL, "ANTHROPIC_API_KEY": KEY}
        quiet = "DISABLE_TELEMETRY", "DISABLE_AUTOUPDATER", "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC"
        allowed = "--allowedTools=Bash,Agent,mcp__writeguard"
        return variables | dict.fromkeys(quiet, "1"), ["--permission-mode=acceptEdits", allowed, "-p"]

    def read(self, name):
        return self.call("Read", {"file_path": str(self.root / name)})

    def replace(self, name, old, new):
        return self.call("Edit", {"file_path": str(self.root / name), "old_string": old, "new_string": new})

    def write(self, name, text):
        return self.call("Write", {"file_path": str(self.root / name), "content": text})

    def shell(self, command):
        return self.call("Bash", {"command": command})

    def mcp(self, tool, **arguments):
        return self.call(f"mcp__writeguard__{tool}", arguments)

    def delegation(self, prompt):
        return {"name": "Agent", "input": {"description": "Help", "prompt": prompt, "run_in_background": False}}


class Codex(Conversation):
    program = "codex"

    @staticmethod
    def prepare(home, root):
        config = f"""
model = "gpt-5.5"
model_provider = "scripted"
check_for_update_on_startup = false
analytics.enabled = false
sandbox_workspace_write.exclude_slash_tmp = true  # where the tests' checkouts are, unlike a user's
model_providers.scripted = {{name = "scripted", base_url = "{MODEL}/v1", env_key = "KEY", wire_api = "responses"}}
projects.{json.dumps(str(root))}.trust_level = "trusted"
"""
        if not (file := home / ".codex/config.toml").exists():
            save(file, config)
        return {"KEY": KEY}, ["exec"]

    @staticmethod
    def trust(checkout):
        home = Path(checkout.sandbox.env["HOME"])
        variables, _ = Codex.prepare(home, checkout.root)
        command = [*NO_NETWORK, *offline(checkout.sandbox, variables), INSTALLED / "codex", "app-server"]
        hello = {"id": 1, "method": "initialize", "params": {"clientInfo": {"name": "test", "version": "1"}}}
        question = {"id": 2, "method": "hooks/list", "params": {"cwds": [str(checkout.root)]}}
        with checkout.sandbox.popen(command, stdin=PIPE, stdout=PIPE, stderr=DEVNULL, text=True) as server:
            print(
                *map(json.dumps, (hello, {"method": "initialized"}, question)), sep="\n", file=server.stdin, flush=True
            )
            [answer] = next(reply for reply in map(json.loads, server.stdout) if reply.get("id") == 2)["result"]["data"]
        assert answer["warnings"] == answer["errors"] == []
        with (home / ".codex/config.toml").open("a") as config:
            for hook in answer["hooks"]:
                print(f'hooks.state.{json.dumps(hook["key"])}.trusted_hash = "{hook["currentHash"]}"', file=config)

    def read(self, name):
        return self.shell(f"cat {self.root / name}")

    def replace(self, name, old, new):
        added = "".join(f"+{line}\n" for line in new.splitlines())
        return self.patch(f"*** Update File: {self.root / name}\n@@\n-{old}\n{added}")

    def write(self, name, text):
        return self.patch(f"*** Add File: {self.root / name}\n" + "".join(f"+{line}\n" for line in text.splitlines()))

    def patch(self, text):
        return self.call("apply_patch", f"*** Begin Patch\n{text}*** End Patch\n")

    def shell(self, command, **more):
        return self.call("exec_command", {"cmd": command, "login": False, "yield_time_ms": 30_000, **more})

    def mcp(self, tool, **arguments):
        while "unsupported call" in (answer := self.call(tool, arguments, namespace="mcp__writeguard")):
            pass  # it doesn't wait for its servers to start
        return answer

    def delegation(self, prompt):
        return {"name": "spawn_agent", "namespace": "multi_agent_v1", "input": {"message": prompt}}


class Gemini(Conversation):
    program = "gemini"

    @staticmethod
    def prepare(home, root):
        settings = {
            "security": {"auth": {"selectedType": "gemini-api-key"}},
            "privacy": {"usageStatisticsEnabled": False},
            "telemetry": {"enabled": False},
            "general": {"enableAutoUpdate": False},
        }
        merge(home / ".gemini/settings.json", settings)
        merge(home / ".gemini/trustedFolders.json", {str(root): "TRUST_FOLDER"})
        return {"GOOGLE_GEMINI_BASE_URL": MODEL, "GEMINI_API_KEY": KEY}, ["--yolo", "--model=gemini-2.5-pro", "-p"]

    def read(self, name):
        return self.call("read_file", {"file_path": str(self.root / name)})

    def replace(self, name, old, new):
        arguments = {"file_path": str(self.root / name), "old_string": old, "new_string": new, "instruction": "Edit."}
        return self.call("replace", arguments)

    def write(self, name, text):
        return self.call("write_file", {"file_path": str(self.root / name), "content": text})

    def shell(self, command):
        return self.call("run_shell_command", {"command": command})

    def mcp(self, tool, **arguments):
        return self.call(f"mcp_writeguard_{tool}", arguments)

    def delegation(self, prompt):
        return {"name": "invoke_agent", "input": {"agent_name": "generalist", "prompt": prompt}}


class Opencode(Conversation):
    program = "opencode"

    @staticmethod
    def prepare(home, root):
        provider = {"anthropic": {"options": {"baseURL": f"{MODEL}/v1", "apiKey": KEY}}}
        settings = {"provider": provider, "model": "anthropic/claude-sonnet-4-5"}
        quiet = (
            f"OPENCODE_DISABLE_{what}" for what in ("AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD")
        )
        return {
            "OPENCODE_CONFIG_CONTENT": json.dumps(settings),
            **dict.fromkeys(quiet, "1"),
            "npm_config_offline": "true",
        }, ["run"]

    def read(self, name):
        return self.call("read", {"filePath": str(self.root / name)})

    def replace(self, name, old, new):
        return self.call("edit", {"filePath": str(self.root / name), "oldString": old, "newString": new})

    def write(self, name, text):
        return self.call("write", {"filePath": str(self.root / name), "content": text})

    def shell(self, command):
        return self.call("bash", {"command": command, "description": "Run it"})

    def mcp(self, tool, **arguments):
        return self.call(f"writeguard_{tool}", arguments)

    def delegation(self, prompt):
        return {"name": "task", "input": {"description": "Help", "prompt": prompt, "subagent_type": "general"}}


AGENTS = {kind.program: kind for kind in (Claude, Codex, Gemini, Opencode)}


class Session:
    def __init__(self, child, root, log):
        self.child, self.root, self.log = child, root, log
        self.pid = json.loads(child.stdout.readline())["pid"]
        self.messages = defaultdict(queue.Queue)
        self.listener = threading.Thread(target=self._listen, daemon=True)
        self.listener.start()

    def _listen(self):
        for message in map(json.loads, self.child.stdout):
            for name in [message["conversation"]] if "heard" in message else list(self.messages):
                self.messages[name].put(message)

    def kill(self):
        with suppress(ProcessLookupError):
            os.killpg(self.child.pid, signal.SIGKILL)


def offline(sandbox, variables, programs=PROGRAMS):
    """The start of a command with no network, and with no variables but these and the sandbox's folders."""
    root = sandbox.state_path.parents[1]
    (root / "temp").mkdir(exist_ok=True)
    folders = {name: sandbox.env[name] for name in ("HOME", "WRITEGUARD_SANDBOX")} | {"TMPDIR": root / "temp"}
    path = f"{programs}:{Path(shutil.which('node')).parent}:/usr/bin:/bin"
    identity = {f"GIT_{who}_{what}": "x" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")}
    variables = folders | identity | {"PATH": path, "SHELL": "/bin/bash", "LANG": "C.UTF-8"} | variables
    return ["env", "-i", *(f"{name}={value}" for name, value in variables.items())]


def set_up(checkout, *agents, options=()):
    result = checkout("init", *agents, *options)
    assert result.returncode == 0, result
    for agent in agents:
        AGENTS[agent].trust(checkout)


@contextmanager
def started(checkout, agent, cwd=".", variables=(), **options):
    """The agent's main conversation."""
    kind, sandbox = AGENTS[agent], checkout.sandbox
    home = Path(sandbox.env["HOME"])
    own, arguments = kind.prepare(home, checkout.root)
    command = [*offline(sandbox, own | dict(variables), **options), INSTALLED / agent, *arguments, "[script main]"]
    model = [sys.executable, PROJECT / "tests/children/scripted_model.py", log := home / f"{agent}.log"]
    pipes = {"stdin": PIPE, "stdout": PIPE, "text": True, "start_new_session": True}
    with sandbox.popen([*NO_NETWORK, *model, *command], cwd=checkout.root / cwd, **pipes) as child:
        session = Session(child, checkout.root, log)
        try:
            yield kind(session, "main")
        finally:
            session.kill()
            session.listener.join()
