"""What the commands cost from start to exit, as ratios from one run. Rewrites a table in docs/performance.md."""

import compileall
import statistics
import sys
import tempfile
from pathlib import Path

from timing import Trial, publish, ratio, table, timed

import writeguard
from writeguard.state import project_guard
from writeguard.testing import Sandbox

WRITEGUARD = Path(sys.executable).with_name("writeguard")


def fill(root: Path, sandbox: Sandbox) -> None:
    """1,000 locks, and a full history."""
    with project_guard(root, table=sandbox.env["WRITEGUARD_TABLE"]) as guard:
        for number in range(1000):
            guard.release("earlier", guard.request("earlier", f"old/{number}.py", ttl=3600))
            assert guard.request(f"agent-{number % 10}", f"src/{number // 30}/{number}.py", ttl=3600)


def main(root: Path, sandbox: Sandbox) -> None:
    compileall.compile_dir(Path(writeguard.__file__).parent, quiet=1)  # as installing it does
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
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder, "project"), Sandbox(Path(folder, "sandbox")))
