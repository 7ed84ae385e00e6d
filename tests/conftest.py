import itertools
import os
import signal
import tempfile
import uuid
from functools import partial

import pytest
from hypothesis import HealthCheck, settings
from hypothesis.configuration import set_hypothesis_home_dir

from writeguard.testing import Sandbox, require_isolated

from .support.callers import KINDS, queued
from .support.common import IS_WINE
from .support.postgres import Client, Server, program

pytest_plugins = ["writeguard.testing.fixtures", "tests.support.no_skips", "tests.support.quick", "tests.support.wine"]

settings.register_profile("quick", derandomize=True, database=None, deadline=None, suppress_health_check=HealthCheck)
settings.register_profile("long", settings.get_profile("quick"), derandomize=False, max_examples=5000)
settings.load_profile("quick")


def pytest_configure(config):
    """Collection and wide fixtures run before any test has its own sandbox, so the whole run has one too."""
    root = tempfile.TemporaryDirectory(prefix="writeguard-tests-")
    patch = pytest.MonkeyPatch()
    config.add_cleanup(root.cleanup)
    config.add_cleanup(patch.undo)
    for name, value in Sandbox(root.name).env.items() - os.environ.items():
        patch.setenv(name, value)
    patch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)  # or each child would compile the package anew
    set_hypothesis_home_dir(os.path.join(root.name, "hypothesis"))
    for number in (signal.SIGINT, signal.SIGHUP) if os.name == "posix" else ():
        # Under nohup, or in the background. Children inherit an ignored signal, but not a handler.
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)
    if os.name == "posix" and hasattr(config, "workerinput"):
        os.setpgid(0, 0)  # the kernel may hang up an orphaned group, such as CI's, while a test has stopped a child


def pytest_itemcollected(item):
    """A test's own limit would outrank `--timeout=0`, and cut a long search short."""
    if item.config.getoption("--timeout") == 0:
        item.add_marker(pytest.mark.timeout(0), append=False)


@pytest.fixture(autouse=True)
def sandbox(writeguard_sandbox):
    """The one factory for child processes, on a fresh root."""
    assert require_isolated() == writeguard_sandbox.state_path
    return writeguard_sandbox


@pytest.fixture
def clock(writeguard_clock):
    return writeguard_clock


@pytest.fixture
def guard(writeguard_guard):
    return writeguard_guard


@pytest.fixture(params=[[kind] for kind in KINDS] + [KINDS], ids=[kind.__name__ for kind in KINDS] + ["mixed"])
def wait(request):
    """`wait(guard, owner, *paths)` starts an acquire, and returns once it is queued."""
    kinds = itertools.cycle(request.param)
    guards = set()

    def start(guard, *args, queues=True, **options):
        guards.add(guard)
        return (partial(queued, next(kinds)) if queues else next(kinds))(guard, *args, **options)

    yield start
    for guard in guards:
        guard.close()


def require_programs(*names):
    if missing := [name for name in names if program(name) is None]:
        pytest.skip(f"these programs of PostgreSQL aren't installed: {', '.join(missing)}")


def new_server():
    require_programs("initdb", "postgres", "pg_dump", "pg_restore", "pg_basebackup")
    return Server()


@pytest.fixture(scope="session")
def server(pytestconfig):
    """One PostgreSQL for the whole run."""
    assert pytestconfig.getoption("--all") or pytestconfig.getoption("--rest"), "a quick test needs no server"
    if IS_WINE:
        yield Client(int(os.environ["WINE_POSTGRES_PORT"]))
        return
    with new_server() as server:
        yield server


@pytest.fixture(scope="session")
def pgbouncer(server):
    require_programs("pgbouncer")
    return server.start_pgbouncer()


@pytest.fixture(scope="session")
def database_for_many(server):
    return server.new_database()


@pytest.fixture
def new_location(request, tmp_path):
    """`new_location(kind)` is where a new shared table of that kind can be made."""

    def new_location(kind):
        name = uuid.uuid4().hex
        if kind == "sqlite":
            return str(tmp_path / f"{name}.db")
        port = request.getfixturevalue("pgbouncer") if kind == "pgbouncer" else None
        return request.getfixturevalue("server").url(request.getfixturevalue("database_for_many"), port, name)

    return new_location
