"""One database is one table, whichever role connects and whatever its search path."""

from urllib.parse import quote, unquote

import psycopg
import pytest

from writeguard import StateError, Unavailable
from writeguard.state import read_state

from ..support.common import held
from ..support.postgres import PASSWORD

pytestmark = pytest.mark.posix

SETS = "SELECT schemaname FROM pg_tables WHERE tablename = 'writeguard_log' ORDER BY 1"


@pytest.fixture
def location(server, database):
    return server.url(database)


@pytest.fixture
def roles(sql, database, location):
    """By name, the URLs of two roles that each have a schema of that name."""
    names = [f"{database}_web", f"{database}_worker"]
    for name in names:
        sql(f"CREATE ROLE {name} LOGIN PASSWORD '{PASSWORD}'; CREATE SCHEMA AUTHORIZATION {name}")
    return {name: location.replace("//app", f"//{name}") for name in names}


def test_a_second_role_makes_no_second_set_and_is_told_what_to_pass(join, sql, roles):
    (web, web_url), (worker, worker_url) = roles.items()
    join(at=web_url).request("alice", "/doc")
    for refuse in (lambda: join(at=worker_url), lambda: read_state(worker_url)):
        with pytest.raises(StateError, match=f"add schema={web} to the URL") as caught:
            refuse()
        assert not isinstance(caught.value, Unavailable)
    with pytest.raises(StateError, match="permission denied for schema"):
        join(at=f"{worker_url}?schema={web}")
    sql(f"GRANT USAGE ON SCHEMA {web} TO {worker}")
    sql(f"GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA {web} TO {worker}")
    for naming in (f"schema={web}", f"options=-csearch_path%3D{web}"):
        assert not join(at=f"{worker_url}?{naming}").request("bob", "/doc")
        assert len(read_state(f"{worker_url}?{naming}").locks) == 1
    assert sql(SETS) == [(web,)]


def test_of_two_roles_that_start_at_once_one_makes_a_set(process, sql, roles):
    crowd = [process("import psycopg", at=url) for url in [*roles.values()] * 2]
    for member in crowd:
        member.start("guard = join(); _ = bool(guard.request(str(os.getpid()), '/doc', ttl=600))")
    assert [member.result() for member in crowd].count(True) == 1
    assert len(sql(SETS)) == 1


@pytest.mark.parametrize("naming", ["schema={}", "options=-c%20search_path%3D{}"])
def test_a_url_that_names_its_schema_gets_a_set_of_its_own_and_sets_that_exist_keep_opening(join, sql, roles, naming):
    (_, web_url), (worker, worker_url) = roles.items()
    join(at=web_url).request("alice", "/doc")
    join(at=f"{worker_url}?{naming.format(worker)}").request("bob", "/doc")
    assert [held(join(at=url)) for url in (web_url, worker_url)] == [[("alice", "/doc")], [("bob", "/doc")]]


def test_a_schemas_name_stays_text_and_has_to_exist(join, sql, location):
    name = 'Odd"; DROP $4::bytea é'
    with pytest.raises(StateError, match="does not exist"):
        join(at=f"{location}?schema={quote(name)}")
    sql(f"""CREATE SCHEMA "{name.replace('"', '""')}" AUTHORIZATION app""")
    assert join(at=f"{location}?schema={quote(name)}").request("alice", *(f"/{n:040}" for n in range(9000)))
    assert sql(SETS) == [(name,)]
    with pytest.raises(ValueError, match="63 bytes"):
        join(at=f"{location}?schema={'é' * 32}")


@pytest.fixture
def set_the_path(server, database, pgbouncer, sql):
    """As another client of the pooler, on each of its connections to the server."""
    sql("CREATE SCHEMA tenant AUTHORIZATION app")

    def set_the_path():
        clients = [psycopg.connect(server.url(database, pgbouncer)) for _ in range(4)]
        for client in clients:
            client.execute("SET search_path = tenant")
        for client in clients:
            client.commit(), client.close()

    return set_the_path


@pytest.mark.parametrize("when", ["before the first member", "after it"])
def test_a_search_path_that_another_client_of_the_pooler_has_set_changes_nothing(
    join, server, database, pgbouncer, sql, set_the_path, when
):
    url = server.url(database, pgbouncer)
    first = join(at=url) if when == "after it" else None
    set_the_path()
    assert (first or join(at=url)).request("alice", "/doc")
    assert not join(at=url).request("bob", "/doc")
    assert not join().request("bob", "/doc")
    assert sql(SETS) == [("public",)]


def test_if_that_path_leads_to_another_set_a_newcomer_refuses(
    join, server, database, pgbouncer, location, set_the_path
):
    member = join(at=(url := server.url(database, pgbouncer)))
    join(at=f"{location}?schema=tenant").request("bob", "/doc")
    set_the_path()
    assert member.request("alice", "/doc")
    with pytest.raises(StateError, match="SET search_path"):
        join(at=url)


@pytest.mark.parametrize("name", ["%20shop", " shop", "shop%20", "shop%0D", "%22shop%22", "${TENANT}"])
def test_a_name_that_is_nearly_another_is_refused_unless_that_very_table_exists(join, sql, location, name, caplog):
    with pytest.raises(ValueError, match="The URL's table"):
        join(at=f"{location}?table={name}")
    assert sql(SETS) == []
    with join() as guard:
        guard.request("alice", "/a")
    with pytest.raises(ValueError, match="The URL's table"):
        join(at=f"{location}?table={name}")
    for relation in ("log", "checkpoints"):
        sql(f"UPDATE writeguard_{relation} SET name = '{unquote(name)}'")
    assert held(join(at=f"{location}?table={name}")) == [("alice", "/a")]
    assert ["just that name" in message for message in caplog.messages] == [True]


def test_a_role_with_no_schema_on_its_path_is_told_which_has_the_tables(join, sql, roles, location):
    (web, web_url), _ = roles.items()
    join(at=web_url)
    sql("DROP SCHEMA public")
    with pytest.raises(StateError, match=f"no schema that it may use.*{web}.* has writeguard's tables"):
        join(at=location)
