"""A WSGI program whose guard is made before its server forks. Each request adds one to a file, slowly."""

import os
import time

from writeguard import WriteGuard
from writeguard.state import SharedTable
from writeguard.testing import require_isolated

path = require_isolated()
guard = WriteGuard(state=SharedTable(path, timeout=30))


def application(environ, start_response):
    with guard.exclusive("/counter"):
        count = int(path.with_name("counter").read_text())
        time.sleep(0.002)  # every chance for another worker to read the same
        path.with_name("counter").write_text(str(count + 1))
    start_response("200 OK", [])
    return [str(os.getpid()).encode()]
