"""What `run` and a coding agent's hook cost from start to exit. Rewrites two tables in docs/performance.md."""

import compileall
import json
import statistics
import sys
import tempfile
import time
from itertools import count
from pathlib import Path

from timing import Trial, progress, publish, ratio, table, timed

import writeguard
from writeguard.state import project_guard
from writeguard.testing import Sandbox

sys.path.insert(0, str(Path(__file__).parents[1]))

from tests.support.checkout import Checkout
from tests.support.releases import LAST_OF_FORMAT_1, source_of

ROUNDS = 21
WRITEGUARD = Path(sys.executable).with_name("writeguard")
HOOK = "import sys; from writeguard._cli.main import hook; sys.exit(hook())"  # This is what its program runs.


class Project:
    def __init__(self, sandbox: Sandbox, root: Path, files: int, changed: int, source: str = "") -> None:
        self.checkout = Checkout.create(sandbox, root, *(f"src/{n // 50}/{n}.py" for n in range(files)))
        self.checkout.commit()
        for number in range(changed):
            (root / f"src/{number // 50}/{number}.py").write_text(f"changed = {number}\n" * 50)
        time.sleep(1.1)  # Git reads each file again that is no older than its index.
        self.checkout.git("status")
        self._variables, self._numbers = {"PYTHONPATH": source, "PYTHONDONTWRITEBYTECODE": ""}, count()

    def seconds(self, *command: str, given: str = "") -> float:
        started = time.perf_counter()
        result = self.checkout.run(*command, input=given, variables=self._variables)
        assert (result.returncode, result.stdout if given else "") == (0, ""), result
        return time.perf_counter() - started

    def python(self) -> float:
        return self.seconds(sys.executable, "-c", "import json, hashlib")

    def status(self) -> float:
        return self.seconds("git", "--no-optional-locks", "status", "--porcelain", "-uall")

    def event(self, name: str, tool: str = "", **arguments: str) -> float:
        fields = {"hook_event_name": name, "session_id": "1", "cwd": str(self.checkout.root), "tool_name": tool}
        given = json.dumps(fields | {"tool_input": arguments})
        return self.seconds(sys.executable, "-c", HOOK, "--for", "claude", given=given)

    def one_event(self, which: int, tool: str, **arguments: str) -> Trial:
        return lambda: [self.event(name, tool, **arguments) for name in ("PreToolUse", "PostToolUse")][which]

    def edit(self) -> float:
        file, line = self.checkout.root / "src/0/0.py", f"line_{next(self._numbers)} = 1\n"
        arguments = {"file_path": str(file), "old_string": "changed = 0\n", "new_string": f"changed = 0\n{line}"}
        before = self.event("PreToolUse", "Edit", **arguments)
        file.write_text(file.read_text().replace(arguments["old_string"], arguments["new_string"], 1))
        return before + self.event("PostToolUse", "Edit", **arguments)


def measure(folder: Path, files: int) -> dict[str, float]:
    sandbox = Sandbox(folder / "sandbox")
    compileall.compile_dir(source := source_of(LAST_OF_FORMAT_1, sandbox, folder), quiet=1)
    new, old = Project(sandbox, folder / "new", files, 20), Project(sandbox, folder / "old", files, 20, source)
    crowded = Project(sandbox, folder / "crowded", files, 2000)

    def python_and_status() -> float:
        return new.python() + new.status()

    rows = {
        "before a read, beside Python": (new.one_event(0, "Read", file_path="src/0/0.py"), new.python),
        "after a read": (new.one_event(1, "Read", file_path="src/0/0.py"), new.python),
        "before `git log \\| head`": (new.one_event(0, "Bash", command="git log | head"), new.python),
        "before `echo $(ls)`, which needs the shell parser": (
            new.one_event(0, "Bash", command="echo $(ls)"),
            new.python,
        ),
        "before `pytest -q`, beside Python and a `git status`": (
            new.one_event(0, "Bash", command="pytest -q"),
            python_and_status,
        ),
        "after it": (new.one_event(1, "Bash", command="pytest -q"), python_and_status),
        "before `(pytest -q)`, which needs the parser": (
            new.one_event(0, "Bash", command="(pytest -q)"),
            python_and_status,
        ),
        "both events of an edit, beside release 0.1's and two `git status`": (
            new.edit,
            lambda: old.edit() + 2 * new.status(),
        ),
        "the same with 2,000 changed files, beside 20": (crowded.edit, new.edit),
    }
    figures = {}
    for name, (trial, baseline) in rows.items():
        figures[name] = ratio(trial, baseline, ROUNDS)
        progress(f"{files:,} files, {name}: {figures[name]:.2f}, at {trial() * 1000:.0f} ms")
    old.event("SessionEnd")  # This ends the process that release 0.1 keeps beside its locks.
    return figures


def publish_hooks() -> None:
    columns = {}
    for size in (2000, 50_000):
        with tempfile.TemporaryDirectory() as folder:
            columns[f"{size:,} files"] = measure(Path(folder), size)
    rows = [(name, *(f"{column[name]:.2f}" for column in columns.values())) for name in next(iter(columns.values()))]
    publish("performance.md", "hooks", table(("The hook, with 20 changed files", *columns), rows))


def fill(root: Path, sandbox: Sandbox) -> None:
    """Give the project 1,000 locks and a full history."""
    with project_guard(root, table=sandbox.env["WRITEGUARD_TABLE"]) as guard:
        for number in range(1000):
            guard.release("earlier", guard.request("earlier", f"old/{number}.py", ttl=3600))
            assert guard.request(f"agent-{number % 10}", f"src/{number // 30}/{number}.py", ttl=3600)


def publish_run(root: Path, sandbox: Sandbox) -> None:
    sandbox.run(["git", "init", "--quiet", root], check=True)
    fill(root, sandbox)

    def command(*words: str | Path) -> Trial:
        return timed(lambda: sandbox.run(words, cwd=root, capture_output=True, check=True), 1)

    python = command(sys.executable, "-c", "import json, hashlib")
    rows = {
        "`run docs -- true`": command(WRITEGUARD, "run", "docs", "--", "true"),
        "`flock docs.lock true`": command("flock", "docs.lock", "true"),
    }
    figures = [
        (name, f"{statistics.median(trial() for _ in range(11)) * 1000:.0f}", f"{ratio(trial, python, 21):.1f}")
        for name, trial in rows.items()
    ]
    header = ("With 1,000 locks held and a full history", "ms", 'Times `python -c "import json, hashlib"`')
    publish("performance.md", "commands", table(header, figures))


if __name__ == "__main__":
    compileall.compile_dir(Path(writeguard.__file__).parent, quiet=1)  # Installing it does that too.
    with tempfile.TemporaryDirectory() as folder:
        publish_run(Path(folder, "project"), Sandbox(Path(folder, "sandbox")))
    publish_hooks()
