"""How long the inspector's page takes to make for a large table, beside release 0.1's."""

import subprocess
import sys
import tempfile
from pathlib import Path
from subprocess import PIPE

from timing import DOCS, Trial, machine, publish, ratio, table

from writeguard.testing import Sandbox

sys.path.insert(0, str(DOCS.parent))

from tests.support.releases import LAST_OF_FORMAT_1, source_of

QUERIES = {"the whole table": "", "one folder": "path=/part/777", "one agent": "agent=agent-7", "*Find*": "find=77777"}

# Each line of its input is a query. It answers with the seconds that a new inspector, with no copy kept, has taken.
HOST = """
import gc, sys, time, anyio, httpx
from writeguard import WriteGuard
from writeguard.inspector import Inspector

guard = WriteGuard(history=10_000)
for number in range(5_000):
    lock = guard.request(agent := f"agent-{number % 100}", path := f"/part/{number % 1000}/old")
    with guard.writing(agent, path):
        pass
    guard.release(agent, lock)
for number in range(100_000):
    guard.request(f"agent-{number % 100}", f"/part/{number // 100}/{number}")

async def load(query):
    transport = httpx.ASGITransport(Inspector(guard))
    async with httpx.AsyncClient(transport=transport, base_url="http://localhost") as client:
        gc.collect()
        started = time.perf_counter()
        (await client.get(f"/?{query}")).raise_for_status()
        return time.perf_counter() - started

for line in sys.stdin:
    print(anyio.run(load, line.strip()), flush=True)
"""


def host(source: Path) -> "subprocess.Popen[str]":
    return subprocess.Popen([sys.executable, "-c", HOST], stdin=PIPE, stdout=PIPE, text=True, cwd=source)


def loading(process: "subprocess.Popen[str]", query: str) -> Trial:
    def trial() -> float:
        print(query, file=process.stdin, flush=True)
        return float(process.stdout.readline())

    return trial


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        earlier = source_of(LAST_OF_FORMAT_1, Sandbox(Path(folder, "sandbox")), Path(folder))
        with host(DOCS.parent / "src") as ours, host(Path(earlier)) as theirs:
            rows = []
            for name, query in QUERIES.items():
                times = ratio(loading(ours, query), loading(theirs, query), rounds=9)
                rows.append((name, f"{times:.2f}", f"{loading(ours, query)() * 1000:.0f} ms"))
    publish("performance.md", "inspector", f"{table(('A page of', 'Beside 0.1', 'Time'), rows)}\n\n{machine()}.")


if __name__ == "__main__":
    main()
