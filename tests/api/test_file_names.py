"""Symlinks, and names that only look like files, on each kind of table."""

import os

import pytest

from writeguard import FilePaths, InvalidPath, LimitExceeded, Limits, LockConflict, LockRegistry, LockTable, NotLocked

from ..support.callers import Thread, queued
from ..support.common import is_empty

pytestmark = pytest.mark.posix


@pytest.fixture
def root(tmp_path):
    root = tmp_path / "root"
    for folder in ("docs", "real"):
        (root / folder).mkdir(parents=True)
    (root / "real/notes.md").touch()
    links = {"link.md": "real/notes.md", "docs/link.md": "../real/notes.md", "chain": "docs/link.md", "dir": "real"}
    for link, target in links.items():
        (root / link).symlink_to(target)
    return root


@pytest.fixture
def guard(new_guard, root, clock):
    return new_guard(style=FilePaths(root), default_ttl=600, clock=clock)


def save_over(path):
    path.with_name("new").write_text("saved")
    os.replace(path.with_name("new"), path)


@pytest.mark.parametrize(
    ("name", "paths", "links"),
    [
        ("real/notes.md", ("real/notes.md",), ()),
        ("./link.md", ("real/notes.md",), ("link.md",)),
        ("dir/new/file", ("real/new/file",), ("dir/new/file",)),
        ("chain", ("real/notes.md",), ("chain", "docs/link.md")),
        ("dir/../other", ("other",), ()),
    ],
)
def test_a_name_is_claimed_as_itself_and_as_its_target(guard, root, name, paths, links):
    for spelling in (name, root / name):
        lock = guard.request("alice", spelling)
        assert (lock.paths, lock.links) == (paths, links)
        assert guard.snapshot().locks[-1] == lock


def test_whoever_replaces_a_link_still_holds_its_name(guard, root):
    guard.request("alice", "link.md", "other.md")
    save_over(root / "link.md")
    assert "bob can't write link.md: alice has held link.md for 0 s;" in str(guard.request("bob", "link.md"))
    with guard.writing("alice", "link.md"):
        pass
    assert guard.release_under("alice", "link.md") == ()
    assert len(guard.release_under("alice", "link.md", "other.md")) == 1
    assert is_empty(guard)


def test_a_replaced_link_stands_only_for_its_own_target(guard, root):
    lock = guard.request("alice", "other.md", "chain")
    assert set(lock.leads_to) == {"real/notes.md"}
    for link in lock.links:
        save_over(root / link)
    for names in (lock.links, (*lock.links, "real/notes.md")):
        assert guard.release_under("alice", *names) == ()
    assert guard.release_under("alice", "chain", "other.md") == (lock,)


@pytest.mark.parametrize("name", ["link.md", "real/notes.md", "real"])
def test_a_lock_through_a_link_is_released_by_either_name(guard, name):
    wider = guard.request("alice", "link.md", "other.md")
    lock = guard.request("alice", "link.md")
    assert guard.release_under("alice", name) == (lock,)
    assert guard.snapshot().locks == (wider,)


@pytest.mark.parametrize("name", ["docs/link.md", "chain"])
def test_a_folders_lock_keeps_others_off_the_links_in_it(guard, name):
    folder = guard.request("alice", "docs")
    denied = guard.request("bob", name)
    assert (denied.paths, denied.conflicts[0].path) == (("real/notes.md",), "docs/link.md")
    assert guard.request("bob", read=name)
    bob = queued(Thread, guard, "bob", name)
    assert "docs/link.md" in guard.snapshot("docs").waiters[0].links
    guard.release("alice", folder)
    assert "docs/link.md" in bob.outcome().links
    assert not guard.request("alice", "docs")


def test_the_write_gate_needs_the_target_held_and_the_name_free(guard):
    guard.request("alice", "real")
    with guard.writing("alice", "docs/link.md"):
        assert not guard.request("bob", "docs")
    guard.request("bob", "docs")
    with pytest.raises(LockConflict, match="bob"):
        guard.authorize("alice", "docs/link.md")
    guard.release_agent("alice")
    with pytest.raises(NotLocked, match=r"real/notes\.md"):
        guard.authorize("bob", "docs/link.md")


def test_the_registry_knows_links_too(root):
    table = LockTable(style=FilePaths(root))
    table.add(LockRegistry.decide(table, "alice", "docs/link.md", token=1))
    assert [conflict.held for conflict in LockRegistry.conflicts(table, "bob", "docs")] == ["docs/link.md"]
    assert LockRegistry.uncovered(table, "alice", "link.md") == ()


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("~/project/notes.md", "expanduser"),
        ("file:///project/notes.md", "without 'file:'"),
        ("C:\\project\\notes.md", "drive letter"),
        ("a*b/notes.md", "each match"),
    ],
)
def test_what_only_looks_like_a_name_is_refused_unless_it_is_one(guard, root, name, advice):
    with pytest.raises(InvalidPath, match=advice):
        guard.request("bob", name)
    first = name.replace("\\", "/").partition("/")[0]
    (root / first).mkdir()
    assert guard.request("alice", name).paths[0].startswith(f"{first}/")
    assert not guard.request("bob", root / first)


def test_links_count_towards_the_limit_on_held_paths(new_guard, root):
    guard = new_guard(style=FilePaths(root), limits=Limits(held_paths=10_000))
    with pytest.raises(LimitExceeded):
        guard.request("alice", *(f"dir/{number}" for number in range(5001)))
    assert guard.stats().locks == 0
