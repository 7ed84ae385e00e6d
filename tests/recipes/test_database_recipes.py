"""Fencing tokens, a password that rotates, many tenants, and keeping an app's tests off its live table."""

from contextlib import suppress
from pathlib import Path

import pytest

from writeguard import LockLost, StateError, WriteGuard
from writeguard.state import SharedTable, read_state

from ..support.common import PROJECT, held, patiently, python, until
from ..support.crowd import lost_updates, think
from ..support.manual import blocks, load, recipe

PAGE = "/site/home"
UNMARKED = ("body = fenced(MARK,", 'body = fenced("SELECT body FROM pages WHERE path = :path",')
CHECKED_AT_THE_WRITE = (
    "= :body WHERE path = :path AND token =",
    "= :body, token = :token WHERE path = :path AND token <=",
)


@pytest.fixture(params=["sqlite", "postgres"])
def tokens(request):
    """Loads the recipe, on a new store."""
    loaded = []

    def tokens(*without):
        url = f"sqlite:///pages{len(loaded)}.db"
        if request.param == "postgres":
            server = request.getfixturevalue("server")
            url = server.url(server.new_database()).replace(":", "+psycopg:", 1)
        loaded.append(load("databases.md", "def fenced", ("sqlite:///pages.db", url), *without))
        return loaded[-1]

    yield tokens
    for each in loaded:
        each.store.dispose()


def body(tokens):
    with tokens.store.connect() as connection:
        return connection.scalar(tokens.text("SELECT body FROM pages"))


def test_with_tokens_no_accepted_write_is_lost_however_often_locks_are_taken_away(tokens):
    def losses(recipe):
        def add_one(agent):
            def change(text):
                recipe.guard.release_agent(agent)  # as when its lease ends, or its lock is stolen
                think()
                return text + "x"

            while True:
                try:
                    return recipe.edit(agent, PAGE, change)
                except LockLost:
                    think()

        return lost_updates(add_one, lambda: len(body(recipe)), writers=3, each=5)

    assert losses(tokens()) == 0
    broken = tokens(UNMARKED, CHECKED_AT_THE_WRITE)
    until(lambda: losses(broken))


def test_a_late_write_is_refused_once_the_next_holder_has_read(tokens):
    def bob_steals_and_reads(text):
        bobs.append(recipe.guard.request("bob", PAGE, steal=True))
        bobs.append(recipe.fenced(recipe.MARK, bobs[0], path=PAGE))
        return text + " from alice"

    recipe, bobs = tokens(), []
    with pytest.raises(LockLost):
        recipe.edit("alice", PAGE, bob_steals_and_reads)
    recipe.fenced(recipe.WRITE, bobs[0], path=PAGE, body=bobs[1] + " from bob")
    assert body(recipe) == "HELLO from bob"


def test_an_edit_works_under_an_older_lock_on_the_page_and_a_newer_one_on_its_folder(tokens):
    recipe = tokens()
    assert recipe.guard.request("alice", PAGE).token > 2**31
    with recipe.guard.hold("alice", "/site"):
        recipe.edit("alice", PAGE, lambda text: text + "1")
    recipe.edit("alice", PAGE, lambda text: text + "2")
    assert body(recipe) == "HELLO12"


def test_a_member_with_a_password_file_outlives_a_rotation(server, sandbox):
    def rotate(password):
        server.sql(f"ALTER ROLE rotating PASSWORD '{password}'")
        [script] = blocks(PROJECT / "docs/shared-table.md", "sh")
        script = script.replace("@db/app", f"@{place}").replace("app:", "rotating:").replace("app@", "rotating@")
        command = "sh", "-c", f'{script}printf %s "$DATABASE_URL"'
        return sandbox.run(command, extra_env={"PASSWORD": password}, capture_output=True, text=True, check=True).stdout

    server.sql("CREATE ROLE rotating LOGIN IN ROLE app")
    place = f"127.0.0.1:{server.port}/{server.new_database()}"
    with WriteGuard(state=SharedTable(rotate("first"), timeout=20)) as guard:
        fixed = WriteGuard(state=SharedTable(f"postgresql://rotating:first@{place}", timeout=1))
        with guard.hold("alice", "/doc"):
            rotate("second")
            server.sql("SELECT pg_terminate_backend(pid, 20000) FROM pg_stat_activity WHERE usename = 'rotating'")
            assert patiently(held, guard) == [("alice", "/doc")]
            with pytest.raises(StateError, match="password"):
                until(lambda: not fixed.now())
        with suppress(StateError):
            fixed.close()


def test_a_thousand_tenants_need_sixteen_connections_and_every_process_agrees_on_their_tables(
    server, sandbox, monkeypatch
):
    monkeypatch.setenv("DATABASE_URL", server.url(database := server.new_database()))
    Path("tenants.py").write_text(recipe("shared-table.md", "# tenants.py"))
    code = "from tenants import *; print(any(guard_for(t).request('bob', t) for t in map(str, range(0, 1000, 10))))"
    tenants = load("shared-table.md", "# tenants.py")
    try:
        assert all(tenants.guard_for(tenant).request("alice", tenant, ttl=600) for tenant in map(str, range(1000)))
        assert server.sql("SELECT count(*) FROM pg_stat_activity WHERE datname = %s", database)[0][0] <= 16
        assert min(guard.stats().locks for guard in tenants.guards) > 100
        assert python(sandbox, "-c", code).stdout == "False\n"
    finally:
        for guard in tenants.guards:
            guard.close()


@pytest.mark.posix
@pytest.mark.parametrize("kind", [pytest.param("sqlite", marks=pytest.mark.slow), "postgres"])
def test_an_apps_tests_leave_its_live_table_alone(sandbox, new_location, kind, folder):
    def locks_after_tests(*without):
        Path("test_shop.py").write_text(recipe("testing.md", "def guard_in_memory", *without))
        command = "-B", "-m", "pytest", "test_shop.py", f"--basetemp={folder / 'temp'}"
        output = python(sandbox, *command, extra_env={"DATABASE_URL": live}).stdout
        return output, len(read_state(live).locks)

    WriteGuard(state=SharedTable(live := new_location(kind))).close()
    Path("shop.py").write_text(recipe("testing.md", "# shop.py"))
    no_swap = "autouse=True", ""
    for without, outcome, locks in [
        ([], "1 passed", 0),
        ([no_swap], "could leave a lock in your live table", 0),
        (
            [("import shop", "import shop\nfrom shop import guard"), ("assert shop.reserve", "guard.request")],
            "GuardClosed",
            0,
        ),
        ([no_swap, ("    require_isolated(shop.guard)\n", "")], "1 passed", 1),
    ]:
        output, left = locks_after_tests(*without)
        assert outcome in output
        assert left == locks
