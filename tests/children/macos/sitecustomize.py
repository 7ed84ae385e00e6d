"""Makes a Python process on Linux look to writeguard as macOS does. Put this folder on `PYTHONPATH`.

It takes away what Darwin or its Python lacks. `MACOS_HOST` is the host's name. `MACOS_SANDBOX` names a coding agent,
and what that one's Seatbelt profile denies is then refused too. Process groups, sessions and `flock` are Linux's own.
"""

import builtins
import errno
import fcntl
import os
import select
import signal
import struct
import sys
import time
import types

import psutil  # It picks its backend now, while this still looks like Linux.

SANDBOX = os.environ.get("MACOS_SANDBOX", "")
LACKING = {
    os: "pidfd_open waitid pipe2 eventfd fdatasync sched_getaffinity memfd_create setns unshare O_TMPFILE O_PATH",
    signal: "sigwaitinfo sigtimedwait pidfd_send_signal SIGRTMIN SIGPWR",
    select: "epoll POLLRDHUP",
    time: "CLOCK_BOOTTIME",
    fcntl: "F_SETSIG F_OFD_SETLK F_SETPIPE_SZ",
}


def refusal(code=errno.EPERM):
    return OSError(code, os.strerror(code))


def replace(owner, name):
    """The decorated function takes the original first."""
    original = getattr(owner, name)
    return lambda new: setattr(owner, name, lambda *args, **options: new(original, *args, **options))


def is_asked_by_psutil():
    frame = sys._getframe()
    while frame and not frame.f_globals.get("__name__", "").startswith(("psutil", "writeguard")):
        frame = frame.f_back
    return frame is None or frame.f_globals["__name__"].startswith("psutil")


class DarwinSys(types.ModuleType):
    platform = "darwin"

    def __getattr__(self, name):
        return getattr(sys, name)


@replace(builtins, "__import__")
def importing(original, name, globals=None, *args, **options):
    importer = (globals or {}).get("__name__", "") if name == "sys" else ""
    # The members' folder names its system, and the test, which looks like Linux, has to be able to share it.
    if importer.startswith("writeguard.") and not importer.endswith(".members_folder"):
        return DarwinSys("sys")
    return original(name, globals, *args, **options)


def check_path(path):
    name = os.fsdecode(path) if isinstance(path, str | bytes | os.PathLike) else ""
    if f"{name}/".startswith("/proc/") and not is_asked_by_psutil():
        raise refusal(errno.ENOENT)
    if name.startswith(f"/tmp/writeguard-{os.getuid()}-"):  # Gemini's sandbox refuses it, and it isn't the test's.
        raise refusal()


def audit(event, arguments):
    if event in ("open", "os.listdir", "os.scandir", "os.mkdir"):
        check_path(arguments[0])
    elif event == "ctypes.dlsym" and arguments[1] == "prctl":
        raise AttributeError("dlsym: symbol not found: prctl")
    elif event in ("subprocess.Popen", "os.posix_spawn") and SANDBOX and os.path.basename(arguments[0]) == "ps":
        raise refusal()  # It is setuid.
    elif event == "os.kill" and SANDBOX == "gemini" and arguments[0] != os.getpid():
        raise refusal(errno.EPERM if os.path.exists(f"/proc/{arguments[0]}") else errno.ESRCH)
    elif event in ("socket.bind", "socket.sendto") and SANDBOX == "codex":
        raise refusal()


@replace(os, "readlink")
def readlink(original, path, **options):
    check_path(path)
    return original(path, **options)


@replace(os, "uname")
def uname(original):
    system, host, *rest = original()
    return os.uname_result((system, os.environ.get("MACOS_HOST", host), *rest))


@replace(signal, "sigwait")
def sigwait(original, signals):
    """Darwin blocks all other signals meanwhile."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    try:
        return original(signals)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


@replace(fcntl, "fcntl")
def control(original, descriptor, command, argument=0):
    if command in (10, 37):  # These are Linux's F_SETSIG and F_OFD_SETLK.
        raise refusal(errno.EINVAL)
    if command == 90:  # This is Darwin's F_OFD_SETLK, whose structure has another order.
        start, length, pid, kind, whence = struct.unpack("qqihh", argument)
        return original(descriptor, 37, struct.pack("hhqqi0q", kind, whence, start, length, pid))
    return original(descriptor, command, argument)


@replace(psutil.Process, "environ")
def environment(original, process):
    """The kernel keeps back that of the system's own programs."""
    return original(process) if process.name().startswith(("python", "writeguard")) else {}


@replace(psutil, "pids")
def pids(original):
    if SANDBOX in ("codex", "gemini"):  # Neither allows the sysctl kern.proc.all.
        raise refusal()
    return original()


@replace(psutil, "pid_exists")
def pid_exists(_, pid):
    return os.path.exists(f"/proc/{pid}")


@replace(psutil._pslinux.Process, "_parse_stat_file")
def status(original, process):
    if SANDBOX == "gemini":  # It doesn't allow kern.proc.pid either.
        raise psutil.AccessDenied(process.pid)
    return original(process)


for module, names in LACKING.items():
    for name in names.split():
        vars(module).pop(name, None)
sys.addaudithook(audit)
if any(os.path.basename(word).startswith("writeguard") for word in sys.orig_argv[:2]):
    os.environ.pop("WRITEGUARD_SANDBOX", None)  # So it keeps its sessions where it would on a Mac, in the test's home.
