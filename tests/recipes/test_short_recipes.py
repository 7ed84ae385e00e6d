"""Each recipe does its job in a crowd, and fails to once the part that guards is taken out."""

import json
import sqlite3
import tempfile
import threading
from contextlib import chdir, closing, nullcontext, suppress
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from uuid import uuid4

import jsonpatch
import pytest

from writeguard import LockConflict, NotLocked, Stale, WriteGuard
from writeguard.state import SharedTable

from ..support.common import held, in_thread, until
from ..support.crowd import lost_updates, think
from ..support.manual import load


def assert_needs(part, losses, page, marker):
    """`losses(recipe)` is none, unless this part of the recipe is replaced."""
    with chdir(tempfile.mkdtemp(dir=Path.cwd())):  # each copy makes the example's files anew
        assert losses(load(page, marker)) == 0
    with chdir(tempfile.mkdtemp(dir=Path.cwd())):
        broken = load(page, marker, part)
        until(lambda: losses(broken))


def appended(text):
    think()
    return text + "x"


def test_a_stamp_keeps_a_slow_writer_from_overwriting():
    def losses(recipe):
        return lost_updates(
            lambda agent: recipe.edit(agent, "/intro", appended), lambda: len(recipe.document["/intro"])
        )

    assert_needs((" since=stamp,", ""), losses, "stale-reads.md", "def edit")


def test_a_patch_that_fails_halfway_changes_nothing():
    def title_after_it(*without):
        recipe = load("json-document.md", "def apply", *without)
        with pytest.raises(jsonpatch.JsonPatchTestFailed):
            recipe.apply(
                "bob",
                [{"op": "replace", "path": "/title", "value": "Half"}, {"op": "test", "path": "/title", "value": 1}],
            )
        return recipe.document["title"]

    assert title_after_it() == "Plan"
    assert title_after_it(("(document, needs.patch)", "(document, needs.patch, in_place=True)")) == "Half"


def test_a_patch_is_refused_after_its_lock_was_stolen_and_released():
    recipe = load("json-document.md", "def apply")
    lock = recipe.guard.request("alice", "/title")
    recipe.guard.release("bob", recipe.guard.request("bob", "/title", steal=True))
    for options in ({}, {"token": lock}):
        with pytest.raises(NotLocked, match="read again"):
            recipe.apply("alice", [{"op": "replace", "path": "/title", "value": "Late"}], **options)
    assert recipe.document["title"] == "Plan"


@pytest.mark.parametrize("part", [(", since=since", ""), ("with mutex:", "if True:")], ids=["since", "mutex"])
def test_patches_from_many_threads_are_all_kept(part):
    def losses(recipe):
        def add_one(agent):
            key = f"count{int(agent[-1]) % 4}"  # so some writers meet on a key, and some only in the document
            while True:
                stamp = recipe.guard.stamp()
                patch = [{"op": "add", "path": f"/{key}", "value": recipe.document.get(key, 0) + 1}]
                with suppress(Stale, LockConflict):
                    return recipe.apply(agent, patch, stamp)

        def slowly(document, patch):
            think()
            return jsonpatch.apply_patch(document, patch)

        recipe.jsonpatch = SimpleNamespace(apply_patch=slowly)
        return lost_updates(add_one, lambda: sum(recipe.document.get(f"count{number}", 0) for number in range(4)))

    assert_needs(part, losses, "json-document.md", "def apply")


def test_the_tabs_of_one_user_exclude_each_other():
    def losses(recipe):
        def add_one(tab):
            lock = until(lambda: recipe.lock_page("alice", tab, "/count"))
            page[0] = appended(page[0])
            recipe.guard.release(lock.agent, lock)

        page = [""]
        return lost_updates(add_one, lambda: len(page[0]))

    assert_needs(('f"{user}/{tab}"', "user"), losses, "recipes.md", "def log_out")


def test_logging_out_ends_the_locks_of_all_that_users_tabs_and_no_others():
    recipe = load("recipes.md", "def log_out")
    for user, tab in (("al", "1"), ("al", "2"), ("alice", "1")):
        recipe.lock_page(user, tab, f"/{user}{tab}")
    recipe.log_out("al")
    assert held(recipe.guard) == [("alice/1", "/alice1")]


def test_a_folders_attributes_are_changed_one_at_a_time_while_its_children_are_locked():
    def losses(block):
        def add_one(agent):
            with block(agent, recipe.attributes("reports")):
                title[0] = appended(title[0])

        title = [""]
        return lost_updates(add_one, lambda: len(title[0]))

    recipe = load("recipes.md", "def attributes")
    assert all(recipe.guard.request("bob", recipe.place("reports", name)) for name in ("june", "@attributes", "a/b"))
    assert losses(partial(recipe.guard.hold, timeout=20)) == 0
    until(lambda: losses(lambda *_: nullcontext()))


def test_nobody_gets_a_file_while_its_folder_is_renamed_back_and_forth():
    def losses(recipe):
        def intrude():
            while not done.is_set():
                for name in ("here/page", "there/page"):
                    if lock := recipe.guard.request("bob", name):
                        if Path(name).exists():
                            Path(name).write_text("bob's")
                        recipe.guard.release("bob", lock)

        Path("here").mkdir(exist_ok=True)
        Path("here/page").write_text("alice's")
        recipe.guard.release_agent("alice")
        recipe.guard.request("alice", "here/page", "elsewhere", read="here/notes", ttl=600, note="editing")
        done = threading.Event()
        intruder = in_thread(intrude)
        for names in [("here", "there"), ("./there/", "here")] * 20:
            recipe.rename("alice", *names)
        done.set()
        intruder.result()
        locks.append(recipe.guard.snapshot().locks)
        return Path("here/page").read_text() != "alice's"

    locks = []
    assert_needs(
        ("if not lock.scoped:", "guard.release(agent, lock)\n            if False:"), losses, "recipes.md", "def rename"
    )
    [lock] = locks[0]
    assert ({*lock.paths}, lock.reads, lock.ttl, lock.note) == (
        {"here/page", "elsewhere"},
        ("here/notes",),
        600,
        "editing",
    )


@pytest.mark.parametrize("counted", ["document", "files"])
def test_the_document_and_the_files_keep_every_line(counted):
    def losses(recipe):
        def add_one(agent):
            number = int(agent[-1])
            name = f"{number % 2}.txt"
            recipe.add_line(agent, [name, f"./{name}", Path.cwd() / name][number % 3], "x")

        def lines_in_files():
            return sum(Path(f"{number}.txt").read_text().count("\n") for number in range(2))

        Path("0.txt").touch(), Path("1.txt").touch()
        return lost_updates(add_one, lines_in_files if counted == "files" else lambda: recipe.document["lines"])

    part = ', "/doc/lines"' if counted == "document" else 'file(name), "/doc/lines"'
    assert_needs((part, "" if counted == "document" else 'f"/{agent}"'), losses, "recipes.md", "def add_line")


def trail():
    with closing(sqlite3.connect("audit.db")) as database:
        return [
            json.loads(entry)["lock"]["note"] for (entry,) in database.execute("SELECT entry FROM trail ORDER BY stamp")
        ]


@pytest.mark.posix
def test_workers_that_all_follow_the_history_write_each_entry_once_and_in_order():
    def losses(recipe):
        def write(guard):
            with guard.hold(note := uuid4().hex, "/doc", note=note):
                written.append(note)

        def work():
            with WriteGuard(state=SharedTable("audited.db", timeout=20), history=10_000) as guard:
                for _ in range(20):
                    write(guard)
                    recipe.copy_history(guard)

        written, before = [], len(trail())
        with WriteGuard(state=SharedTable("audited.db", timeout=20)) as guard:  # while no worker is up
            for _ in range(150):
                write(guard)
        for worker in [in_thread(work) for _ in range(3)]:
            worker.result()
        return trail()[before:] != written

    assert_needs(("since=last, limit=100_000", ""), losses, "recipes.md", "def copy_history")


@pytest.mark.posix
def test_a_gap_in_the_audit_trail_is_logged_and_the_trail_goes_on(caplog):
    recipe = load("recipes.md", "def copy_history")
    with WriteGuard(state=SharedTable("replaced.db"), history=10) as guard:
        with guard.hold("bob", "/doc", note="after the gap"):
            pass
        recipe.copy_history(guard)
        recipe.copy_history(guard)
    assert caplog.text.count("has a gap") == 1
    assert trail() == ["", "after the gap"]
