"""A shared table on PostgreSQL, beside other locks for several hosts. Rewrites a table in docs/performance.md.

It starts its own servers, and needs `etcd` and `redis-server` on the PATH.
"""

import time
from functools import partial
from typing import Any

import psycopg
import servers
from crowds import comparison, member, pairs_in_tasks
from host_peers import etcd_lock, redis_lock, statements
from shared import PATHS, fill
from timing import progress, publish, ratio
from workload import request_and_release

BARE = "INSERT INTO bare VALUES (%s, '/a/path')", "DELETE FROM bare WHERE id = %s"
ADVISORY = "SELECT pg_advisory_lock(%s)", "SELECT pg_advisory_unlock(%s)"


def when_large(url: str) -> None:
    with member(f"{url}?table=empty") as empty, fill(member(f"{url}?table=full"), 100_000) as full:
        times = ratio(request_and_release(full, PATHS), request_and_release(empty, PATHS), 7)
    progress(f"a pair with 100,000 held takes {times:.1f} times as long as with none")


def over_a_link(server: Any, url: str) -> None:
    sent = []

    def delay(data: bytes, to_server: bool) -> bytes:
        if to_server:
            sent.append(data)
            time.sleep(0.002)
        return data

    with servers.Relay(server.port) as relay, member(url.replace(str(server.port), str(relay.port))) as guard:
        guard.now()
        relay.filter = delay
        seconds = request_and_release(guard, PATHS)()
        progress(f"{len(sent) / (2 * len(PATHS)):.1f} round trips in a call, with the heartbeat's")
        stop = time.monotonic() + 2
        in_tasks = len(pairs_in_tasks(guard, "me", 32, lambda: time.monotonic() < stop)) / 2
        progress(f"with 2 ms added to each, {1 / seconds:.0f} pairs a second from one caller, {in_tasks:.0f} from 32")


def main() -> None:
    with servers.Server() as server, servers.etcd() as etcd, servers.redis() as redis:
        url = server.url(server.new_database())
        with psycopg.connect(url, autocommit=True) as connection:
            connection.execute("CREATE TABLE bare (id bigint PRIMARY KEY, path text)")
        peers = {
            "insert and delete": partial(statements, url, *BARE),
            "advisory lock": partial(statements, url, *ADVISORY),
            "etcd": partial(etcd_lock, etcd),
            "Redis": partial(redis_lock, redis),
        }
        publish("performance.md", "hosts", comparison(url, peers, cannot_wait="insert and delete"))
        when_large(url)
        over_a_link(server, url)


if __name__ == "__main__":
    main()
