"""What people ask the inspector and `log` after a loss, in real Chromium."""

import json
import re
import time
from contextlib import ExitStack

import pytest

from writeguard import FilePaths, JsonPointers, WriteGuard

from ..support.callers import Thread, queued
from ..support.checkout import Checkout
from ..support.common import in_thread, until
from ..support.real_agents import set_up, started
from ..support.replay import standing_in
from .serving import inspecting, rows, served

pytestmark = pytest.mark.posix

WORK = "a secret line of work\n"


@pytest.fixture
def checkout(sandbox, tmp_path):
    checkout = Checkout.create(sandbox, tmp_path / "the shop", "src/cart.py", "src/db.py")
    checkout.commit()
    return checkout


@pytest.fixture
def start(checkout):
    with ExitStack() as stack:
        yield lambda name: stack.enter_context(standing_in(checkout, "claude", agent=name))


def hover_time(page, table):
    title = page.locator(f"#{table} time").first.get_attribute("title")
    return time.mktime(time.strptime(title[:19], "%Y-%m-%d %H:%M:%S"))


def copied(page, button):
    page.context.grant_permissions(["clipboard-read"])
    button.press("Enter")
    page.get_by_role("button", name="Copied").wait_for()
    return page.evaluate("navigator.clipboard.readText()")


# Who wrote it


@pytest.mark.linux
@pytest.mark.timeout(300)
def test_a_real_agents_edit_is_a_write_and_anothers_refused_and_failed_ones_are_not(page, checkout):
    set_up(checkout, "claude", "gemini")
    (cart := checkout.root / "src/cart.py").write_text("first line\n")
    checkout.commit()
    with (
        started(checkout, "claude", variables={"WRITEGUARD_AGENT": "ann"}) as ann,
        started(checkout, "gemini", variables={"WRITEGUARD_AGENT": "ben"}) as ben,
    ):
        ann.read("src/cart.py"), ben.read("src/cart.py")
        before = time.time()
        ann.replace("src/cart.py", "first line", "ann's line")
        after = time.time()
        assert "would undo that" in ben.write("src/cart.py", "first line\nben's line\n")
        assert "No such file" in ben.shell("cp missing.py src/db.py")
        ben.shell("sed -i 's/(/' src/cart.py")
    assert cart.read_text() == "ann's line\n"
    with inspecting(checkout) as url:
        page.goto(f"{url}?path=src")
        assert [row.split()[:2] for row in rows(page, "written")] == [["src/cart.py", "ann"]]
        assert before - 1 <= hover_time(page, "written") <= after
        assert rows(page, "uncommitted")[0].startswith("src/cart.py modified ann ")
        assert "ben" not in page.inner_text("main")
    assert [line[21:] for line in checkout("log", "src").stdout.splitlines()] == ["ann wrote src/cart.py"]


def test_those_who_only_held_it_are_listed_apart_and_each_list_says_when_it_is_cut(page):
    with WriteGuard(history=2000) as guard, served(guard) as url:
        with guard.writing("ann", "/doc", allow_unlocked=True):
            written_at = time.time()
        for number in range(30):
            guard.release("ben", guard.request("ben", "/doc", note=f"try {number}."))
        page.goto(f"{url}?path=/doc")
        assert [row.split()[1] for row in rows(page, "written")] == ["ann"]
        assert hover_time(page, "written") == pytest.approx(written_at, abs=1.5)
        assert len(rows(page, "ended")) == 20
        assert "the newest 20 of 30" in page.inner_text("main")
        assert "Nothing matches" not in page.inner_text("main")
        assert page.locator("#unread").count() == 0

        for _ in range(1000):
            guard.release("cy", guard.request("cy", "/doc"))
        page.locator("#unread").wait_for()
        page.get_by_label("Find").fill("try 3.")
        until(lambda: len(rows(page, "ended")) == 1)
        assert "try 3." in rows(page, "ended")[0]


def test_an_agent_stands_for_its_runs_and_subagents(page, guard, url):
    for agent in ("ann/run-1", "ann/helper", "anna"):
        guard.request(agent, f"/{agent}")
    page.goto(f"{url}?agent=ann")
    assert [row.split()[1] for row in rows(page, "tree")] == ["ann/helper", "ann/run-1"]
    assert len(page.request.get(f"{url}snapshot.json?agent=ann").json()["locks"]) == 2


def test_locks_that_are_still_held_are_not_listed_as_released(page, checkout):
    checkout("lock", "a", "b", agent="ann"), checkout("lock", "a", "--note", "new", "--wait", "1", agent="ann")
    with inspecting(checkout) as url:
        for path in ("", "a", "b"):
            page.goto(f"{url}?path={path}")
            assert (rows(page, "ended"), checkout("log", *filter(None, [path])).stdout) == ([], "")
        checkout("unlock", "b", agent="ann")
        page.locator("#ended").wait_for()
        assert [row.split()[:3] for row in rows(page, "ended")] == [["b", "ann", "released"]]
    assert len(checkout("log").stdout.splitlines()) == 1


# When


def test_a_lease_ends_at_its_deadline_whether_or_not_anyone_has_called_since(page, checkout):
    [lock] = json.loads(checkout("lock", "src", "--ttl", "1", "--json", agent="ann").stdout)["locks"]
    until(lambda: time.time() > lock["expires_at"] + 2)
    with inspecting(checkout) as url:
        for _ in ("unnoticed", "noticed"):
            page.goto(url)
            assert re.match(r"src ann expired [\d.]+ s ago 1 s ", rows(page, "ended")[0])
            assert hover_time(page, "ended") == int(lock["expires_at"])
            assert checkout("log").stdout.endswith("ann held src for 1 s; expired\n")
            checkout("check", "src")


def test_the_time_of_a_holders_death_is_not_made_up(page, checkout):
    code = "import os; from writeguard.state import project_guard as g; h = g().hold('ann', 'src'); h.__enter__()"
    checkout.run("python", "-c", f"{code}; os._exit(0)")
    with inspecting(checkout) as url:
        page.goto(url)
        assert rows(page, "ended")[0].startswith("src ann swept unknown, since its process has died unknown ")
        assert checkout("log").stdout == "at an unknown time   ann held src until its process died; swept\n"
        assert json.loads(checkout("log", "--json").stdout)[0]["at"] is None
        checkout("check", "src")
        page.locator("#ended", has_text=re.compile(r"ago or earlier\s*at most")).wait_for()
        assert "ann held src for at most" in checkout("log").stdout


# The checkout


def files_under(folder):
    return {file: file.stat().st_mtime_ns for file in folder.rglob("*") if "table.db" not in str(file)}


def test_it_lists_uncommitted_files_with_their_authors_and_follows_what_no_hook_has_seen(page, checkout, start):
    ann, ben = start("ann"), start("ben")
    ann.replace("src/cart.py", WORK), ben.replace("src/cart.py"), ben.write("<b>new.py", WORK)
    (checkout.root / "src/db.py").unlink()
    before = files_under(checkout.root / ".git")
    with inspecting(checkout) as url:
        page.goto(url)
        assert [re.sub(r" [\d.]+ s ago", "", row) for row in rows(page, "uncommitted")] == [
            "src/db.py deleted the user since the last tool call",
            "<b>new.py new ben",
            "src/cart.py modified ben ann",
        ]
        assert "secret" not in page.content()
        assert files_under(checkout.root / ".git") == before
        for query in ("agent=ann", "path=src/cart.py", "find=cart"):
            page.goto(f"{url}?{query}")
            assert [row.split()[0] for row in rows(page, "uncommitted")] == ["src/cart.py"]
        checkout.commit()
        page.locator("#uncommitted").wait_for(state="detached")
        assert page.locator("#undone").count() == 0


@pytest.mark.parametrize("by", ["ben", "the user"])
@pytest.mark.parametrize("is_mounted", [False, True])
def test_it_shows_undone_work_and_the_command_that_it_copies_brings_that_back(page, checkout, start, by, is_mounted):
    checkout.write(name := "-it's $(here).py"), checkout.commit()
    start("ann").replace(name, WORK)
    start("ben").shell("git diff | git apply -R") if by == "ben" else checkout.git("checkout", ".")
    with ExitStack() as stack:
        server = served(stack.enter_context(checkout.guard())) if is_mounted else inspecting(checkout)
        page.goto(stack.enter_context(server))
        assert rows(page, "undone")[0].startswith(f"{name} ann {by} ")
        assert "secret" not in page.content()
        command = copied(page, page.locator("#undone button"))
        assert checkout.run("sh", "-c", command, cwd="..", agent="cy").returncode == 0
        assert (checkout.root / name).read_text().endswith(WORK)
        page.locator("#undone").wait_for(state="detached")
        page.locator("#written tbody tr:first-child", has_text="cy").wait_for()


@pytest.mark.parametrize(
    ("file", "cause"), [("writeguard/saved-*/main/files.json", "is damaged"), ("index", "git failed")]
)
def test_a_damaged_record_or_index_is_said_to_be_and_the_locks_are_still_shown(page, checkout, start, file, cause):
    start("ann").replace("src/cart.py"), checkout("lock", "src", agent="ben")
    next((checkout.root / ".git").glob(file)).write_text("{")
    with inspecting(checkout) as url:
        page.goto(url)
        assert cause in page.get_by_role("alert").inner_text()
        assert len(rows(page, "tree")) == 1


# Which table


def test_it_names_its_table_and_follows_when_init_gives_the_work_tree_another(page, checkout):
    checkout.git("worktree", "add", "../second"), checkout("lock", "src", agent="ann")
    with inspecting(checkout, cwd="../second") as url:
        page.goto(url)
        assert page.inner_text("#subject").endswith(f"table {checkout.table}")
        assert len(rows(page, "tree")) == 1
        checkout("unlock", agent="ann")
        assert checkout("init", "claude").returncode == 0
        checkout("lock", "src/db.py", agent="ann"), checkout("lock", "src/cart.py", agent="ben", cwd="../second")
        page.locator("#subject", has_text="worktrees/second").wait_for()
        until(lambda: [row.split()[1] for row in rows(page, "tree")] == ["ben"])


def test_a_mistyped_table_is_not_live_and_a_page_that_was_loaded_without_one_recovers(page, checkout, tmp_path):
    with inspecting(checkout, "--table", table := tmp_path / "lokcs.db") as url:
        assert page.goto(url).status == 503
        with page.expect_response(url):
            assert f"There is no table at {table}" in page.get_by_role("alert").inner_text()
        assert page.inner_text("#status") == "no data"
        checkout("lock", "src", "--table", table, agent="ann")
        page.locator("#tree").get_by_text("ann").wait_for()
        assert (page.inner_text("#status"), page.get_by_role("alert").count()) == ("live", 0)


@pytest.mark.parametrize(
    ("style", "typed", "words"),
    [
        (JsonPointers(), "title", "'title' has no leading '/'. Type a path such as /doc/title."),
        (None, "../x", "'../x' has a '..' segment. Type a path such as /doc/title."),
        (FilePaths("/usr/lib"), "../x", "'../x' lies outside the root '/usr/lib'. Type a path such as src/app.py."),
    ],
)
def test_a_bad_path_gets_words_for_someone_at_a_page(page, style, typed, words):
    with WriteGuard(**{"style": style} if style else {}) as guard, served(guard) as url:
        page.goto(f"{url}?path={typed}")
        assert page.get_by_role("alert").inner_text() == f"This filter can't be used: {words}"


# Blocks


def test_it_shows_which_block_is_inside_which_and_who_waits_for_itself(page, guard, url):
    def hold_for_a_moment():
        with guard.hold("coder", "/src/a.py", timeout=60):
            pass

    with guard.hold("coder", "/src") as outer, guard.hold("helper", "/notes", within=outer):
        queued(Thread, guard, "ann", "/src")
        waiting = in_thread(hold_for_a_moment)
        page.goto(f"{url}?agent=helper")
        assert rows(page, "tree")[1] == f"inside the block of coder on /src {outer.token}"
        page.goto(url)
        page.locator("#waiting", has_text="coder waits for itself").wait_for()
        assert ["waits for itself" in row for row in rows(page, "waiting")] == [False, True]
        guard.release_agent("ann")
    waiting.result(30)


# By keyboard, and on a phone


@pytest.mark.parametrize("width", [360, 1400])
def test_the_focus_is_never_under_the_header_and_the_command_that_ends_a_lock_can_be_copied(page, checkout, width):
    checkout("lock", *(f"file-{number}" for number in range(20)), agent="ann")
    page.set_viewport_size({"width": width, "height": 400})
    with inspecting(checkout) as url:
        page.goto(url)
        page.locator("#tree a").last.focus()
        for _ in range(45):
            page.keyboard.press("Shift+Tab")
            header, focus = (page.locator(part).bounding_box() for part in ("header", ":focus"))
            assert focus["y"] >= header["y"] + header["height"]
        page.locator(".end").first.press("Enter")
        page.locator("#ending button:focus").wait_for()
        assert checkout.run("sh", "-c", copied(page, page.locator(":focus"))).returncode == 0
    assert len(checkout.held()) == 19


@pytest.mark.parametrize("width", [360, 820, 1400])
def test_all_that_can_be_pressed_is_large_enough_and_nothing_is_too_wide(page, checkout, start, width):
    ann, ben = start("ann"), start("b")
    ann.replace("src/cart.py"), ben.shell("git diff | git apply -R"), ann.write("a"), checkout("lock", "z", agent="c")
    page.set_viewport_size({"width": width, "height": 700})
    with inspecting(checkout) as url:
        page.goto(url)
        boxes = [target.bounding_box() for target in page.locator(":is(a, button, input):visible").all()]
        assert min(min(box["width"], box["height"]) for box in boxes) >= 24
        assert not page.locator("html, section").evaluate_all("all => all.some(b => b.scrollWidth > b.clientWidth)")
