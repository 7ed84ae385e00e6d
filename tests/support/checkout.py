"""A real git checkout, and the `writeguard` command as its users run it there."""

import json
import os
import shutil
import signal
import sysconfig
from contextlib import contextmanager, suppress
from pathlib import Path
from subprocess import PIPE

import psutil

from writeguard.state import project_guard, read_state

from .common import IS_WINE, PROJECT, until

PROGRAMS = Path(sysconfig.get_path("scripts"))


class Checkout:
    def __init__(self, sandbox, root):
        self.sandbox, self.root = sandbox, root
        self.table = root / ".git/writeguard/table.db"
        # With no table named, a command uses the one in this checkout, which the test has made.
        self.variables = {"WRITEGUARD_TABLE": "", "PATH": f"{PROGRAMS}{os.pathsep}{os.environ['PATH']}"}
        self.variables |= {"PYTHONIOENCODING": "utf-8"} if os.name == "nt" else {}
        self.variables |= dict.fromkeys(("GIT_CONFIG_SYSTEM", "MAKEFLAGS"), "")
        self.variables |= {f"GIT_{who}_{what}": "x" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")}

    @classmethod
    def create(cls, sandbox, root, *files):
        root.mkdir(parents=True)
        checkout = cls(sandbox, root)
        shutil.copytree(os.environ["WINE_REPOSITORY"], root / ".git") if IS_WINE else checkout.git("init")
        checkout.write(*files)
        return checkout

    def write(self, *names):
        for name in names:
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).write_text(f"the text of {name!a}\n" * 5)

    def git(self, *args, **options):
        result = self.run("git", "-c", "protocol.file.allow=always", *args, **options)
        assert result.returncode == 0, result.stderr

    def commit(self):
        self.git("add", "--all")
        self.git("commit", "--message", "work")

    def __call__(self, *args, **options):
        return self.run(PROGRAMS / "writeguard", *args, **options)

    def run(self, *command, **options):
        return self.sandbox.run(command, **{"capture_output": True, "timeout": 100} | self.options(**options))

    @contextmanager
    def start(self, *args, program=PROGRAMS / "writeguard", **options):
        """The command, in a process group of its own, which is killed when the block ends."""
        defaults = {"stdin": PIPE, "stdout": PIPE, "stderr": PIPE}
        if os.name != "nt":
            defaults["start_new_session"] = True
        with self.sandbox.popen([program, *args], **defaults | self.options(**options)) as child:
            try:
                yield child
            finally:
                if child.poll() is None:
                    child.kill() if os.name == "nt" else os.killpg(child.pid, signal.SIGKILL)

    def hook(self, session, file, *args, **options):
        call = {"session_id": session, "cwd": str(self.root), "tool_input": {"file_path": str(file)}}
        return self("hook", *args, input=json.dumps(call), **options)

    def guard(self):
        return project_guard(self.root, table=self.table)

    def snapshot(self):
        return read_state(self.table)

    def held(self):
        return sorted((lock.agent, *lock.paths, *lock.reads) for lock in self.snapshot().locks)

    def until_queued(self, count=1):
        until(lambda: len(self.snapshot().waiters) == count)

    def options(self, cwd=".", agent="", variables=(), **options):
        variables = self.variables | {"WRITEGUARD_AGENT": agent} | dict(variables)
        text = {"encoding": "utf-8"} if options.get("text", True) else {}
        return {"cwd": self.root / cwd, "extra_env": variables} | text | options


def as_on_macos():
    """Return the variables that make Python's processes look to writeguard as they would on macOS."""
    return {"PYTHONPATH": str(PROJECT / "tests/children/macos")}


def is_running(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


def assert_one_line_error(result, cause):
    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr.startswith("writeguard: ")
    assert result.stderr[:-1].isprintable()
    assert cause in result.stderr
