"""What a shared table on PostgreSQL costs, as ratios from one run. Rewrites a table in docs/performance.md.

It starts a server of its own. With measures named on the command line, it runs only those and writes nothing.
"""

import itertools
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from importlib.metadata import version
from typing import Any

import psycopg
from servers import Relay, Server
from shared import (
    PATHS,
    Holder,
    Row,
    each_call,
    filelock_holder,
    fill,
    guard_calls,
    guard_holder,
    guard_tasks,
    hand_over,
    member,
    pairs_in_tasks,
    rate,
    reported,
)
from timing import machine, publish, ratio, table, timed
from workload import request_and_release

BARE = "INSERT INTO bare VALUES (%s, '/a/path')", "DELETE FROM bare WHERE id = %s"
ADVISORY = "SELECT pg_advisory_lock(%s)", "SELECT pg_advisory_unlock(%s)"


def pair(connection: psycopg.Connection[Any], statements: tuple[str, str], number: int) -> None:
    for statement in statements:
        connection.execute(statement, (number,), prepare=True)


def peer_pairs(url: str, statements: tuple[str, str], number: int, start: Callable[[], float]) -> list[float]:
    with psycopg.connect(url, autocommit=True) as connection:
        return each_call(itertools.repeat(partial(pair, connection, statements, number)), start())


@contextmanager
def advisory_holder(url: str) -> Iterator[Holder]:
    @contextmanager
    def hold() -> Iterator[None]:
        connection.execute(ADVISORY[0], (1,))
        yield
        connection.execute(ADVISORY[1], (1,))

    with psycopg.connect(url, autocommit=True) as connection:
        yield hold


def one_caller(server: Any, url: str) -> Iterator[Row]:
    with (
        psycopg.connect(url, autocommit=True) as connection,
        member(f"{url}?table=empty") as empty,
        fill(member(f"{url}?table=full"), 100_000) as full,
    ):
        ours = request_and_release(empty, PATHS)
        bare, advisory = (
            timed(lambda s=s: [pair(connection, s, 1) for _ in PATHS], len(PATHS)) for s in (BARE, ADVISORY)
        )
        yield "one caller's `request` + `release`", statistics.median(ours() for _ in range(7)) * 1e3, "ms"
        yield "the same, beside a bare insert and delete", ratio(ours, bare, rounds=15), "times"
        yield "the same, beside an advisory lock and unlock", ratio(ours, advisory, rounds=7), "times"
        yield "the same with 100,000 held, beside none", ratio(request_and_release(full, PATHS), ours, 15), "times"


def crowds(server: Any, url: str) -> Iterator[Row]:
    workers = partial(guard_tasks, url), partial(peer_pairs, url, BARE), partial(peer_pairs, url, ADVISORY)
    rates = [[rate(worker, 4) for worker in workers] for _ in range(3)]
    yield "pairs a second from 4 processes of 32 tasks", statistics.median(each[0] for each in rates), ""
    for index, peer in enumerate(("the bare pair", "advisory locks"), 1):
        yield f"the same, beside {peer} from 4 processes", statistics.median(r[0] / r[index] for r in rates), "times"


def many_members(server: Any, url: str) -> Iterator[Row]:
    for count in (4, 16, 64):
        yield f"pairs a second from {count} processes of one caller", rate(partial(guard_calls, url), count) / 2, ""


def handing_over(server: Any, url: str) -> Iterator[Row]:
    ours = hand_over(partial(guard_holder, url))
    yield "a hand-over to another process", ours * 1e3, "ms"
    by_file = hand_over(partial(filelock_holder, server.folder / "hot"))
    yield "the same, beside `filelock` on its defaults", ours / by_file, "times"
    yield "the same, beside an advisory lock", ours / hand_over(partial(advisory_holder, url)), "times"


def over_a_link(server: Any, url: str) -> Iterator[Row]:
    sent = []

    def delay(data: bytes, to_server: bool) -> bytes:
        if to_server:
            sent.append(data)
            time.sleep(0.002)
        return data

    with Relay(server.port) as relay, member(url.replace(str(server.port), str(relay.port))) as guard:
        guard.now()
        relay.filter = delay
        seconds = request_and_release(guard, PATHS)()
        trips = sum(b"beat_at = " not in data for data in sent)
        yield "round trips in a call", trips / (2 * len(PATHS)), ""
        yield "pairs a second with 2 ms added to each round trip, from one caller", 1 / seconds, ""
        stop = time.monotonic() + 2
        yield "the same, from 32 tasks", len(pairs_in_tasks(guard, "me", 32, lambda: time.monotonic() < stop)) / 2, ""


MEASURES = {measure.__name__: measure for measure in (one_caller, crowds, many_members, handing_over, over_a_link)}


def main(names: list[str]) -> None:
    with Server() as server:
        url = server.url(server.new_database())
        with psycopg.connect(url, autocommit=True) as connection:
            connection.execute("CREATE TABLE bare (id bigint PRIMARY KEY, path text)")
        rows = [reported(*row) for name in names or MEASURES for row in MEASURES[name](server, url)]
        [(release,)] = server.sql("SELECT split_part(current_setting('server_version'), ' ', 1)")
    if not names:
        footer = f"{machine()}; PostgreSQL {release} on the same machine, psycopg {version('psycopg')}."
        publish("performance.md", "postgres", f"{table(['Measure', 'Result'], rows)}\n\n{footer}")


if __name__ == "__main__":
    main(sys.argv[1:])
