"""A crowd edits a copy of a source tree: as threads without the guard and with it, under one name, and as processes.

    python edit_tree.py [FOLDER]

Each edit reads a file, thinks, and writes it back with one more line. Afterwards, every line that is missing
from the files is a lost update. In the last two rounds the agents lock only to write, as they must if they think
for long. FOLDER itself is only read; by default it is Python's own `email` package.
"""

import argparse
import email
import io
import os
import random
import shutil
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import NoReturn

from writeguard import FilePaths, InvalidPath, Stale, WriteGuard
from writeguard.state import SharedTable

AGENTS = 8
EDITS_EACH = 25
MOST_FILES_IN_AN_EDIT = 12

Update = tuple[Path, bytes]  # a file, and a line that an edit added to it


@contextmanager
def guarded(guard: WriteGuard, agent: str, place: Path, files: list[Path]) -> Iterator[None]:
    """All that an agent has to do: wait for a lock on the file or folder, and write through the gate."""
    with (
        guard.hold(agent, lockable(guard, place), note=f"editing {place.name}"),
        guard.writing(agent, *(lockable(guard, file) for file in files)),
    ):
        yield


def lockable(guard: WriteGuard, place: Path) -> Path:
    """A name that the style refuses, such as one with a `*`, is covered by a lock on its folder."""
    try:
        guard.conflicts("anyone", place)
    except InvalidPath:
        return lockable(guard, place.parent)
    return place


def edits(agent: str, files: list[Path]) -> Iterator[tuple[Path, list[Path], bytes]]:
    """For each edit: a file or folder, the files to change there, and the line to add to them."""
    chance = random.Random(agent)
    for number in range(EDITS_EACH):
        # Everyone starts on the same file, as a crowd does when a bug report comes in.
        place = chance.choice(files) if number else files[0]
        targets = [place]
        if number and chance.random() < 0.15:
            place = place.parent
            targets = [file for file in files if file.is_relative_to(place)][:MOST_FILES_IN_AN_EDIT]
        yield place, targets, f"\n# edit {number} by {agent} in process {os.getpid()}\n".encode()


def read_and_think(files: list[Path], line: bytes) -> dict[Path, bytes]:
    texts = {file: file.read_bytes() + line for file in files}
    time.sleep(0.002)
    return texts


def write(texts: dict[Path, bytes]) -> None:
    for file, text in texts.items():
        file.write_bytes(text)


def work(agent: str, files: list[Path], guard: WriteGuard | None, name: str | None = None) -> list[Update]:
    """With `name`, the guard knows this agent by that instead of its own."""
    updates = []
    for place, targets, line in edits(agent, files):
        with guarded(guard, name or agent, place, targets) if guard else nullcontext():
            write(read_and_think(targets, line))
        updates += [(file, line) for file in targets]
    return updates


def read_first(agent: str, files: list[Path], guard: WriteGuard, with_stamps: bool) -> list[Update]:
    """Nobody waits while this agent thinks. With a stamp, it is told to start again if someone wrote meanwhile."""
    updates = []
    for _, targets, line in edits(agent, files):
        while True:
            stamp = guard.stamp() if with_stamps else None
            texts = read_and_think(targets, line)
            with suppress(Stale), guard.hold(agent, *(lockable(guard, file) for file in targets), since=stamp):
                write(texts)
                break
        updates += [(file, line) for file in targets]
    return updates


def work_in_a_process(agent: str, files: list[Path], root: Path, table: SharedTable) -> list[Update]:
    """The same work. Each process makes a guard of its own, and they share one table."""
    with WriteGuard(style=FilePaths(root), state=table) as guard:
        return work(agent, files, guard)


def crash_while_holding(guard: WriteGuard, place: Path) -> None:
    """An agent takes a lock on a thread that then ends, with no release and no goodbye."""
    agent = threading.Thread(target=lambda: guard.acquire("doomed", place, note="a big refactoring"))
    agent.start()
    agent.join()
    print(f"An agent died holding a lock. A request is refused:\n\n  {guard.request('latecomer', place)}\n")


def find_and_sweep(guard: WriteGuard) -> None:
    deadline = time.monotonic() + 10
    while guard.stats().waiters < AGENTS and time.monotonic() < deadline:
        time.sleep(0.01)
    print(f"The snapshot shows the crowd behind it:\n\n{guard.snapshot()}\n")
    print(f"The host sweeps the dead agent: {len(guard.release_agent('doomed'))} lock ends, and work goes on.\n")


def run(source: Path, *, with_guard: bool) -> tuple[int, int]:
    """Let the crowd loose on a fresh copy. Returns how many updates were made, and how many were lost."""
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(AGENTS) as pool:
        files = copy_files(source, Path(scratch))
        with WriteGuard(style=FilePaths(scratch)) if with_guard else nullcontext() as guard:
            if guard:
                crash_while_holding(guard, lockable(guard, files[0]))
            crowd = [pool.submit(work, f"agent-{number}", files, guard) for number in range(AGENTS)]
            if guard:
                find_and_sweep(guard)
            return tally([agent.result() for agent in crowd])


def run_under_one_name(source: Path) -> tuple[int, int]:
    """As a pool's threads do, or one AI agent's parallel tool calls. Their blocks exclude each other all the same."""
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(AGENTS) as pool:
        files = copy_files(source, Path(scratch))
        with WriteGuard(style=FilePaths(scratch)) as guard:
            crowd = [pool.submit(work, f"agent-{number}", files, guard, "worker") for number in range(AGENTS)]
            return tally([agent.result() for agent in crowd])


def run_in_processes(source: Path) -> tuple[int, int]:
    with tempfile.TemporaryDirectory() as scratch, ProcessPoolExecutor(AGENTS) as pool:
        root, table = Path(scratch, "tree"), SharedTable(Path(scratch, "locks.db"), timeout=30)
        files = copy_files(source, root)
        crowd = [pool.submit(work_in_a_process, f"agent-{number}", files, root, table) for number in range(AGENTS)]
        return tally([agent.result() for agent in crowd])


def run_reading_first(source: Path, *, with_stamps: bool) -> tuple[int, int]:
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(AGENTS) as pool:
        files = copy_files(source, Path(scratch))
        with WriteGuard(style=FilePaths(scratch), history=10_000) as guard:
            crowd = [pool.submit(read_first, f"agent-{number}", files, guard, with_stamps) for number in range(AGENTS)]
            return tally([agent.result() for agent in crowd])


def tally(work_done: list[list[Update]]) -> tuple[int, int]:
    updates = [update for each_agent in work_done for update in each_agent]
    return len(updates), sum(line not in file.read_bytes() for file, line in updates)


def copy_files(source: Path, scratch: Path) -> list[Path]:
    """Plain files only: an edit through a copied link could reach the original."""
    originals = sorted(
        file
        for folder, _, names in os.walk(source)
        for file in (Path(folder, name) for name in names)
        if file.is_file() and not file.is_symlink() and not {".git", "__pycache__"} & {*file.relative_to(source).parts}
    )
    if not originals:
        fail(f"{str(source)!r} has no files to edit." if source.is_dir() else f"{str(source)!r} isn't a folder.")
    copies = [scratch / file.relative_to(source) for file in originals]
    for original, copy in zip(originals, copies, strict=True):
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(original, copy)
    return copies


def fail(message: str) -> NoReturn:
    print(f"edit_tree: {message}", file=sys.stderr)
    sys.exit(2)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", metavar="FOLDER", nargs="?", type=Path, default=Path(email.__file__).parent)
    source = parser.parse_args().folder
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        results = {"Without": run(source, with_guard=False), "With": run(source, with_guard=True)}
        results["All under one name, with"] = run_under_one_name(source)
        if sys.platform != "win32":  # which has no shared table in a file
            results["In separate processes, with"] = run_in_processes(source)
        locked, stamped = run_reading_first(source, with_stamps=False), run_reading_first(source, with_stamps=True)
    except OSError as error:
        fail(str(error))
    print(f"{AGENTS} agents edited a copy of {str(source)!r}.")
    for name, (made, lost) in results.items():
        print(f"{name} the guard: {lost} of {made} updates lost")
    print(f"Reading first, and then taking a lock: {locked[1]} of {locked[0]} updates lost")
    print(f"The same, with a stamp from before the read: {stamped[1]} of {stamped[0]} updates lost")
    return 1 if stamped[1] or any(lost for name, (_, lost) in results.items() if name != "Without") else 0


if __name__ == "__main__":
    sys.exit(main())
