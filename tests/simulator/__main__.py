"""`python -m tests.simulator` runs fresh seeds, and `--seed N` replays one."""

import argparse
import gc
import random
import signal
import time
import traceback
from collections import Counter

from .world import CALLS_A_SEED, World

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--calls", type=int, default=1_000_000, help="how many in all")
parser.add_argument("--seed", type=int, help="run only this one")
options = parser.parse_args()

calls, seeds, failed, seen, started = 0, 0, [], Counter(), time.monotonic()
while calls < options.calls and len(failed) < 5 and not (seeds and options.seed is not None):
    world = World(random.getrandbits(32) if options.seed is None else options.seed)
    signal.signal(signal.SIGVTALRM, lambda *_, world=world: world.fail("it has run for two minutes, and not seconds"))
    signal.setitimer(signal.ITIMER_VIRTUAL, 120)
    try:
        world.run(CALLS_A_SEED)
    except AssertionError as error:
        failed.append(world.seed)
        print(traceback.format_exc() if options.seed is not None else error, flush=True)
    calls, seeds, seen = calls + world.calls, seeds + 1, seen + world.seen
    gc.collect()  # it is off while a world runs
print(", ".join(f"{what} {count:,}" for what, count in sorted(seen.items())))
print(f"{calls:,} calls from {seeds:,} seeds in {time.monotonic() - started:.0f} s. Failed: {failed or 'none'}")
raise SystemExit(bool(failed))
