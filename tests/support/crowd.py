"""A crowd that adds to one count, which shows whether updates are lost."""

import time
from concurrent.futures import ThreadPoolExecutor


def think():
    """Between a read and its write, so that others get to run."""
    time.sleep(0.001)


def lost_updates(add_one, count, writers=8, each=15):
    """Each writer calls `add_one(its_name)` so many times. Returns by how much `count()` has fallen short."""

    def work(name):
        for _ in range(each):
            add_one(name)

    before = count()
    with ThreadPoolExecutor(writers) as pool:
        list(pool.map(work, (f"writer-{number}" for number in range(writers))))
    return before + writers * each - count()
