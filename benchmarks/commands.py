"""What the commands cost from start to exit, as ratios from one run. Rewrites a table in docs/performance.md."""

import compileall
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from timing import Trial, machine, publish, ratio, table, timed

import writeguard
from writeguard.state import project_guard

WRITEGUARD = Path(sys.executable).with_name("writeguard")


def main(root: Path) -> None:
    compileall.compile_dir(Path(writeguard.__file__).parent, quiet=1)  # as installing it does
    subprocess.run(["git", "init", "--quiet", root], check=True)
    environment = {name: value for name, value in os.environ.items() if not name.startswith("WRITEGUARD_")}

    def command(*words: str | Path, given: bytes = b"") -> Trial:
        options = {"cwd": root, "env": environment, "input": given, "capture_output": True}
        return timed(lambda: subprocess.run(words, check=True, **options), 1)

    with project_guard(root, table=root / ".git/writeguard/table.db") as guard:
        for number in range(1000):
            assert guard.request(f"agent-{number % 10}", f"src/{number // 30}/{number}.py", ttl=3600)
    call = json.dumps({"session_id": "agent-0", "cwd": str(root), "tool_input": {"file_path": "src/app.py"}})
    hook, run = command(WRITEGUARD, "hook", given=call.encode()), command(WRITEGUARD, "run", "docs", "--", "true")
    imports = command(sys.executable, "-c", "import msgspec, sqlite3, argparse")
    rows = [
        ("`hook`", hook, '`python -c "import msgspec, sqlite3, argparse"`', imports),
        ("`run docs -- true`", run, "`flock docs.lock true`", command("flock", "docs.lock", "true")),
    ]
    figures = [
        (name, f"{statistics.median(ours() for _ in range(11)) * 1000:.0f} ms", peer, f"{ratio(ours, theirs, 31):.1f}")
        for name, ours, peer, theirs in rows
    ]
    header = ("With 1,000 locks held", "Takes", "Beside", "Times as long")
    publish("performance.md", "commands", f"{table(header, figures)}\n\n{machine()}.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
