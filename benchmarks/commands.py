"""What the commands cost from start to exit, as ratios from one run. Rewrites a table in docs/performance.md."""

import compileall
import json
import statistics
import sys
import tempfile
from pathlib import Path

from timing import Trial, publish, ratio, table, timed

import writeguard
from writeguard.state import project_guard
from writeguard.testing import Sandbox

WRITEGUARD, HOOK = (Path(sys.executable).with_name(name) for name in ("writeguard", "writeguard-hook"))


def fill(root: Path, sandbox: Sandbox) -> None:
    """1,000 locks, and a full history."""
    with project_guard(root, table=sandbox.env["WRITEGUARD_TABLE"]) as guard:
        for number in range(1000):
            guard.release("earlier", guard.request("earlier", f"old/{number}.py", ttl=3600))
            assert guard.request(f"agent-{number % 10}", f"src/{number // 30}/{number}.py", ttl=3600)


def main(root: Path, sandbox: Sandbox) -> None:
    compileall.compile_dir(Path(writeguard.__file__).parent, quiet=1)  # as installing it does
    sandbox.run(["git", "init", "--quiet", root], check=True)
    (root / "app.py").write_text("print()\n" * 1000)
    fill(root, sandbox)

    def command(*words: str | Path, given: bytes = b"") -> Trial:
        return timed(lambda: sandbox.run(words, cwd=root, input=given, capture_output=True, check=True), 1)

    def hook(event: str, tool: str = "", **arguments: str) -> Trial:
        fields = {"hook_event_name": event, "session_id": "1", "cwd": str(root), "tool_name": tool}
        return command(HOOK, "--for", "claude", given=json.dumps(fields | {"tool_input": arguments}).encode())

    python = command(sys.executable, "-c", "import json, hashlib")
    rows = {
        "the hook, before a read": hook("PreToolUse", "Read", file_path="app.py"),
        "the hook, before a shell command that writes nothing": hook("PreToolUse", "Bash", command="git log | head"),
        "the hook, before an edit": hook("PreToolUse", "Edit", file_path="app.py"),
        "`run docs -- true`": command(WRITEGUARD, "run", "docs", "--", "true"),
        "`flock docs.lock true`": command("flock", "docs.lock", "true"),
    }
    figures = [
        (name, f"{statistics.median(trial() for _ in range(11)) * 1000:.0f}", f"{ratio(trial, python, 21):.1f}")
        for name, trial in rows.items()
    ]
    hook("SessionEnd")()
    header = ("With 1,000 locks held and a full history", "ms", 'Times `python -c "import json, hashlib"`')
    publish("performance.md", "commands", table(header, figures))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder, "project"), Sandbox(Path(folder, "sandbox")))
