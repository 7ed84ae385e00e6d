import json
import os
import signal
from contextlib import ExitStack, contextmanager, suppress
from subprocess import PIPE

import pytest

from writeguard import Unavailable, WriteGuard
from writeguard.state import SharedTable

from ..support.common import PROJECT, running, until
from ..support.postgres import Relay


@pytest.fixture
def path(sandbox):
    return sandbox.state_path


@pytest.fixture
def location(path):
    return str(path)


@pytest.fixture
def join(location):
    """Makes a member in this process. It takes the arguments of both `SharedTable` and `WriteGuard`."""
    guards = []

    def join(*, timeout=20, member_ttl=10, on_corrupt="empty", at=location, **options):
        table = SharedTable(at, timeout=timeout, member_ttl=member_ttl, on_corrupt=on_corrupt)
        guards.append(WriteGuard(state=table, **{"default_ttl": 600} | options))
        return guards[-1]

    yield join
    for guard in guards:
        with suppress(Unavailable):
            guard.close()


@pytest.fixture
def database(server):
    return server.new_database()


@pytest.fixture
def sql(server, database):
    return lambda statement, *values: server.sql(statement, *values, database=database)


@pytest.fixture
def relay(server, database):
    with Relay(server.port) as relay:
        relay.url = server.url(database, relay.port)
        yield relay


def at_rest(guard):
    """So that the next plain call is its caller's own."""
    guard.stats()  # which the member's thread answers, after it has cleared up
    until(lambda: guard._runner._member._is_open_to_callers)
    return guard


class Process:
    """Another process, which has `join()` to make a member. Calling it runs a line, and returns that line's `_`."""

    def __init__(self, child):
        self.child, self.pid = child, child.pid

    def __call__(self, line):
        self.start(line)
        return self.result()

    def start(self, line):
        print(line, file=self.child.stdin, flush=True)

    def result(self):
        return json.loads(self.child.stdout.readline())

    def stop(self):
        self.child.send_signal(signal.SIGSTOP)
        self.wait_until_stopped()

    def wait_until_stopped(self):
        os.waitid(os.P_PID, self.pid, os.WSTOPPED | os.WNOWAIT)

    def resume(self):
        self.child.send_signal(signal.SIGCONT)

    def kill(self):
        self.child.kill()
        self.child.wait()


@pytest.fixture
def process(sandbox, location):
    with ExitStack() as stack:

        def start(first_line="guard = join()", at=location, variables=None, **table):
            command = "-W", "ignore", PROJECT / "tests/children/member.py", at, json.dumps({"timeout": 20} | table)
            options = {"stdin": PIPE, "stdout": PIPE, "text": True, "extra_env": variables}
            child = Process(stack.enter_context(running(sandbox, *command, **options)))
            assert child(first_line) is None
            return child

        yield start


@contextmanager
def impatient(guard, seconds):
    """A short timeout for just the calls that are meant to miss it, since on a busy machine any other might too."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(guard._runner, "_timeout", seconds)
        patch.setattr(guard._runner._member.inbox, "timeout", seconds)
        yield


def assert_waits_for_the_others(location):
    """A newcomer to a damaged table says why it isn't served, at whichever of its tries the caller gives up."""
    guard = WriteGuard(state=SharedTable(location, lazy=True, on_corrupt="empty"))
    guard._runner._started()

    def refusal():
        with impatient(guard, 0.1), pytest.raises(Unavailable) as caught:
            guard.now()
        return str(caught.value)

    try:
        until(lambda: "corrupt" in refusal())
        assert all("once its other members have left" in refusal() for _ in range(10))
    finally:
        with impatient(guard, 0.1), suppress(Unavailable):
            guard.close()
