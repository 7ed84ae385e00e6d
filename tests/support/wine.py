"""Windows' own Python under Wine. As a program it runs pytest there, and as a plugin it leaves out what Wine can't run.

Windows' PostgreSQL and git aren't at hand, so this system's start a server and make an empty repository beforehand.
"""

import os
import re
import sys
import tempfile
from pathlib import Path
from subprocess import PIPE, STDOUT

from writeguard.testing import Sandbox

from .common import IS_WINE, PROJECT, in_thread

# By why Wine can't run them, a pattern for the tests' ids.
LEFT_OUT = {
    "trio needs the AFD driver, which Wine lacks": r"trio",
    "pydantic, and so FastAPI and MCP, needs a DLL that Wine 8 lacks": r"/inspector|test_mcp|test_docstrings|fastapi",
}


def _cannot_run(name):
    return IS_WINE and any(re.search(ids, name) for ids in LEFT_OUT.values())


def pytest_ignore_collect(collection_path):
    """These may not even import."""
    if sys.platform != "win32" or not collection_path.is_relative_to(PROJECT):
        return None
    source = collection_path.read_text(encoding="utf-8") if collection_path.suffix == ".py" else ""
    is_posix = re.search(r"(?m)^pytestmark = .*posix", source)
    return bool(is_posix or _cannot_run(collection_path.relative_to(PROJECT).as_posix())) or None


def pytest_collection_modifyitems(config, items):
    def is_left_out(item):
        is_posix = sys.platform == "win32" and item.get_closest_marker("posix")
        is_windows = sys.platform != "win32" and item.get_closest_marker("windows")
        is_linux = sys.platform != "linux" and item.get_closest_marker("linux")
        return is_posix or is_windows or is_linux or _cannot_run(item.nodeid)

    config.hook.pytest_deselected(items=[item for item in items if is_left_out(item)])
    items[:] = [item for item in items if not is_left_out(item)]


def copy_output(pipe):
    while output := pipe.read1():
        os.write(1, output)


def wine_command(sandbox):
    """Debian's Wine reserves no addresses, so a heap at a random one keeps one process in thousands from starting.

    A container may forbid `setarch`, which then says so.
    """
    fixed = ["setarch", "--addr-no-randomize"]
    return [*(fixed if sandbox.run([*fixed, "true"]).returncode == 0 else []), "/usr/lib/wine/wine64"]


def main(arguments):
    from .postgres import Server

    windows = PROJECT / ".venv/wine/python"
    with tempfile.TemporaryDirectory() as folder, Server() as server:
        sandbox = Sandbox(Path(folder, "sandbox"))
        sandbox.run(["git", "init", "--quiet", Path(folder, "empty")], check=True)
        variables = {
            "WINEPREFIX": str(PROJECT / ".venv/wine/prefix"),
            "WINEDEBUG": "-all",
            "PYTHONDONTWRITEBYTECODE": "",
            "WINEDLLOVERRIDES": "mscoree,mshtml=",  # or Wine would download those
            "WINEPATH": f"Z:{windows}/Library/bin",
            "WINE_POSTGRES_PORT": str(server.port),
            "WINE_REPOSITORY": f"Z:{folder}/empty/.git",
        }

        def python(*words):
            """Wine needs pipes for all three streams."""
            command = [*wine_command(sandbox), windows / "python.exe", *words]
            options = {"extra_env": variables, "cwd": PROJECT, "stdin": PIPE, "stdout": PIPE, "stderr": STDOUT}
            with sandbox.popen(command, **options) as run:
                copying = in_thread(copy_output, run.stdout)
                run.wait()
                # A child that a test has left would keep the pipe open. This ends only those of our own prefix.
                sandbox.run(["/usr/lib/wine/wineserver", "--kill"], extra_env=variables)
                copying.result()
            return run.returncode

        if not (windows / "Scripts/writeguard.exe").exists():
            offline = "--no-index", "--no-deps", "--no-build-isolation"
            assert python("-m", "pip", "install", "--quiet", *offline, "-e.") == 0
        return python("-m", "pytest", "--capture=sys", "-p", "no:cacheprovider", *arguments)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
