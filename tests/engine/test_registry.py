import copy
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from writeguard import Conflict, FilePaths, InvalidPath, Lock, LockRegistry, LockTable

from ..support import naive
from ..support.consistency import check_index

ALICE = Lock(1, "alice", ("/site/docs/faq",), ("/refs",), expires_at=10.0, scoped=True)


@pytest.mark.parametrize("make", [list, iter, LockTable])
def test_it_decides_over_any_iterable_of_locks(make):
    assert LockRegistry.conflicts(make([ALICE]), "bob", "site") == (Conflict("/site", "/site/docs/faq", ALICE),)
    assert LockRegistry().uncovered(make([ALICE]), "alice", "/site/docs/faq/1", "/site", "/refs") == ("/site", "/refs")


def test_decide_returns_the_lock_and_changes_nothing():
    table = LockTable([ALICE])
    lock = LockRegistry.decide(table, "bob", "a", "/a", token=5, read="/refs", connection=2, now=3, ttl=4, note="hi")
    assert lock == Lock(5, "bob", ("/a",), ("/refs",), 2, "hi", 3.0, 4.0, 7.0)
    assert list(table) == [ALICE]
    assert LockRegistry.decide([], "bob", "/a", token=5) == Lock(5, "bob", ("/a",))
    assert LockRegistry.decide([], "bob", read="/a", token=5, now=1, ttl=math.inf).expires_at is None


def test_a_lock_that_has_ended_by_now_does_not_count():
    assert LockRegistry.decide([ALICE], "bob", "/site", token=2, now=9.5).retry_after == 0.5
    assert LockRegistry.decide([ALICE], "bob", "/site", token=2).retry_after is None
    assert LockRegistry.decide([ALICE], "bob", "/site", token=2, now=10)
    assert [len(LockRegistry.conflicts([ALICE], "bob", "/site", now=now)) for now in (9, 10)] == [1, 0]
    assert [LockRegistry.uncovered([ALICE], "alice", *ALICE.paths, now=now) for now in (9, 10)] == [(), ALICE.paths]


def test_limit_cuts_the_list():
    locks = [Lock(n, "alice", (f"/{n}",)) for n in range(15)]
    assert [len(LockRegistry.conflicts(locks, "bob", "/", limit=n)) for n in (None, 3, 0)] == [15, 3, 0]


@pytest.mark.parametrize(
    ("options", "error", "named"),
    [
        ({"ttl": 5}, ValueError, "now"),
        ({"now": math.nan}, ValueError, "now"),
        ({"token": "1"}, TypeError, "token"),
        ({"connection": "1"}, TypeError, "connection"),
        ({"note": None}, TypeError, "note"),
        ({"read": ()}, ValueError, "at least one path"),
    ],
)
def test_bad_arguments_are_named(options, error, named):
    with pytest.raises(error, match=named):
        LockRegistry.decide([], "bob", **{"token": 1, "read": "/a"} | options)


def test_a_table_is_a_small_collection():
    table = LockTable([ALICE])
    twins = [table.copy(), copy.copy(table)]
    assert (len(table), table.get(1), table.get(2)) == (1, ALICE, None)
    assert [table.remove(lock.token) for lock in table] == [ALICE]
    assert table.remove(1) is None
    assert len(table) == 0
    assert not LockRegistry.conflicts(table, "bob", "/")
    assert all(list(twin) == [ALICE] and LockRegistry.conflicts(twin, "bob", "/site") for twin in twins)


@pytest.mark.parametrize(
    ("lock", "error", "named"),
    [
        (Lock(1, "bob", ("/other",)), ValueError, "already"),
        (Lock(2, "bob", ("/ok", "a//b")), InvalidPath, "Write '/a/b'"),
        (Lock(2, "bob", (), ("/a/",)), InvalidPath, "canonically"),
        (Lock(2, "bob", ("/a", "/a")), ValueError, "repeats"),
        (Lock(2, "bob", ("/a",), links=("/a",)), ValueError, "repeats"),
        (Lock(2, "bob", ()), ValueError, "at least one"),
        (Lock(2, "bob", "/a"), TypeError, "lock.paths must be a tuple of str, not str"),
        (Lock(2, "bob", (), ["/a"]), TypeError, "lock.reads"),
        (Lock(2, "bob", (1,)), TypeError, "lock.paths must be a str, not int"),
        (Lock(2, "", ("/a",)), ValueError, "lock.agent"),
        (Lock("2", "bob", ("/a",)), TypeError, "lock.token"),
        (Lock(Lock(2, "bob", ("/a",)), "bob", ("/a",)), TypeError, "lock.token"),
        (Lock(2, "bob", ("/a",), connection=[]), TypeError, "lock.connection"),
        (Lock(2, "bob", ("/a",), note=None), TypeError, "note"),
        (Lock(2, "bob", ("/a",), acquired_at=None), TypeError, "lock.acquired_at"),
        (Lock(2, "bob", ("/a",), expires_at=math.nan), ValueError, "lock.expires_at"),
        ("/a", TypeError, "^lock must be a Lock, not str"),
    ],
)
def test_a_table_refuses_a_bad_lock_whole(lock, error, named):
    table = LockTable([ALICE])
    with pytest.raises(error, match=named):
        table.add(lock)
    assert list(table) == [ALICE]
    check_index(table._claims)


@pytest.mark.posix
def test_a_table_judges_spelling_without_the_disk(tmp_path):
    (tmp_path / "link").symlink_to("target")
    table = LockTable([Lock(1, "alice", ("link/a",))], style=FilePaths(tmp_path))
    assert LockRegistry.conflicts(table.copy(), "bob", ".")[0].held == "link/a"
    with pytest.raises(InvalidPath):
        table.add(Lock(2, "alice", ("./b",)))


PATHS = st.lists(st.sampled_from(["b", "bar", "c"]), max_size=4).map(lambda names: "/" + "/".join(names))
ITEMS = st.builds(
    lambda owner, paths, writes: naive.Item(owner, tuple(paths[:writes]), tuple(paths[writes:])),
    st.tuples(st.sampled_from(["alice", "bob"]), st.sampled_from([None, 1])),
    st.lists(PATHS, min_size=1, max_size=3, unique=True),
    st.integers(0, 3),
)


@given(st.lists(ITEMS | st.integers(0, 20), min_size=10, max_size=40), st.lists(ITEMS, min_size=3, max_size=3))
def test_it_agrees_with_a_scan_even_over_locks_that_conflict(changes, questions):
    table, locks = LockTable(), []
    for token, change in enumerate(changes):
        if isinstance(change, naive.Item):
            change.token = token
            locks.append(change)
            table.add(Lock(token, change.owner[0], change.paths, change.reads, change.owner[1]))
        elif locks:
            table.remove(locks.pop(change % len(locks)).token)
        check_index(table._claims)
        for asked in questions:
            agent, connection = asked.owner
            found = LockRegistry.conflicts(table, agent, *asked.paths, read=asked.reads, connection=connection)
            assert sorted((c.path, c.held, c.lock.token) for c in found) == naive.conflicts(asked, locks)
            assert LockRegistry.uncovered(table, agent, *asked.paths, connection=connection) == naive.uncovered(
                asked, locks
            )


@pytest.mark.parametrize(
    ("call", "error", "named"),
    [
        (lambda: LockRegistry.conflicts(7, "bob"), TypeError, "^table must be a LockTable.*not int"),
        (lambda: LockRegistry.conflicts([], ""), ValueError, "^agent"),
        (lambda: LockRegistry.conflicts([], "bob", limit=-1), ValueError, "^limit"),
        (lambda: LockTable().get(None), TypeError, "^token"),
        (lambda: LockTable().remove(None), TypeError, "^token"),
    ],
)
def test_other_bad_arguments_are_named(call, error, named):
    with pytest.raises(error, match=named):
        call()
