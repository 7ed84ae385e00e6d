"""The tree that every benchmark works on.

Held locks are files in 10 x 10 x 100 folders, dealt out to 100 agents at random. The measured work goes to 1,000
other files in folders drawn at random from the same tree, so it meets other agents' locks at every level.
"""

import random
from collections.abc import Iterator, Sequence
from typing import Any

from timing import Trial, timed

from writeguard import WriteGuard

AGENTS = [f"agent-{number}" for number in range(100)]


def path_in(folder: int, name: str, depth: int = 4) -> str:
    folders = [f"part{folder % 10}", f"chapter{folder // 10 % 10}", f"page{folder // 100 % 100}"]
    folders += [f"level{level}" for level in range(4, depth)]
    return "/" + "/".join([*folders[: depth - 1], name])


def held(count: int, depth: int = 4) -> Iterator[tuple[str, str]]:
    chance = random.Random(1)
    return ((chance.choice(AGENTS), path_in(number, f"held{number}", depth)) for number in range(count))


def work_paths(depth: int = 4, count: int = 1000) -> list[str]:
    chance = random.Random(2)
    return [path_in(chance.randrange(10_000), f"work{number}", depth) for number in range(count)]


def filled(count: int, **options: Any) -> WriteGuard:
    guard = WriteGuard(**options)
    for agent, path in held(count):
        assert guard.request(agent, path)
    return guard


def request_and_release(guard: WriteGuard, paths: Sequence[str]) -> Trial:
    def work() -> None:
        for path in paths:
            guard.release("me", guard.request("me", path))  # a denial here is a TypeError

    return timed(work, len(paths))
