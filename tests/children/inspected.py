"""A host with one lock, which serves its inspector on a given port."""

import sys

import uvicorn

from writeguard import WriteGuard
from writeguard.inspector import Inspector

guard = WriteGuard()
guard.request("alice", "/a", ttl=3600)
uvicorn.run(Inspector(guard), host="127.0.0.1", port=int(sys.argv[1]), access_log=False)
