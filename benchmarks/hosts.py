"""A shared table on PostgreSQL, beside other locks for several hosts. Rewrites a table in docs/performance.md.

It starts its own servers, and needs `etcd` and `redis-server` on the PATH.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import psycopg
import servers
from crowds import comparison, guard_lock, member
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


@contextmanager
def one_ms_away(port: int) -> Iterator[int]:
    """Yield the port of a relay that adds 1 ms to each round trip."""
    with servers.Relay(port) as relay:
        relay.filter = lambda data, to_server: (time.sleep(0.001) if to_server else None) or data
        yield relay.port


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
        with one_ms_away(server.port) as far_postgres, one_ms_away(etcd) as far_etcd:
            far_url = url.replace(f":{server.port}/", f":{far_postgres}/")
            far = {"writeguard": partial(guard_lock, far_url), "etcd": partial(etcd_lock, far_etcd)}
            publish("performance.md", "hosts", comparison(url, peers, "insert and delete", far))
        when_large(url)


if __name__ == "__main__":
    main()
