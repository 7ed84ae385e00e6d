"""`failing_writes.py kill|full N ARGUMENTS...` runs `writeguard`, which is killed or finds the disk full at a write.

That is the Nth time that it opens a draft, renames one or syncs one. A full disk stays full, and cuts a draft short.
"""

import builtins
import errno
import os
import signal
import sys

from writeguard._cli.main import main

fault, left = sys.argv.pop(1), int(sys.argv.pop(1))
real_open = builtins.open


def count():
    global left
    left -= 1
    if left <= 0 and fault == "kill":
        os.kill(os.getpid(), signal.SIGKILL)
    if left <= 0:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def counted(function):
    def call(*arguments):
        count()
        return function(*arguments)

    return call


def open_and_count(name, mode="r", *arguments, **options):
    file = real_open(name, mode, *arguments, **options)
    if mode in ("wb", "xb"):
        if left <= 1:
            file.write(b"cut short"), file.close()
        count()
    return file


builtins.open, os.replace, os.fsync = open_and_count, counted(os.replace), counted(os.fsync)
sys.exit(main())
