"""A host that reads every file in its state folder, as a backup would, and goes on locking while others read."""

import sys

from writeguard import WriteGuard, state
from writeguard.testing import require_isolated

path = require_isolated()
guard = WriteGuard(state=getattr(state, sys.argv[1])(path))
for number, _ in enumerate(sys.stdin):
    for count in range(1500):  # enough that the log's index is longer than a page
        guard.release("alice", guard.request("alice", f"/{count}", ttl=600))
    guard.request("alice", f"/kept/{number}", ttl=600)
    for file in path.parent.rglob("*"):
        if file.is_file():
            file.read_bytes()
    print("read", flush=True)
