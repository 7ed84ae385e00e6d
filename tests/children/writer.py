"""Takes and releases locks until it is killed, and says on standard output what it is doing."""

import random
import sys

from writeguard import WriteGuard
from writeguard.state import StateFile
from writeguard.testing import require_isolated

require_isolated()
guard = WriteGuard(state=StateFile(), clock=lambda: 0)  # a clock that never helps tokens grow
chance, held = random.Random(sys.argv[1]), []
for number in range(1_000_000):
    if held and chance.random() < 0.45:
        token = held.pop(chance.randrange(len(held)))
        print("releasing", token, flush=True)
        guard.release("worker", token)
        print("released", token, flush=True)
    else:
        held.append(guard.request("worker", f"/{sys.argv[1]}/{number}", ttl=3600).token)
        print("granted", held[-1], flush=True)
