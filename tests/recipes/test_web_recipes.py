"""The recipes for FastAPI and Django, on the real frameworks, with three workers."""

import os
import signal
from contextlib import contextmanager
from functools import partial
from subprocess import PIPE

import pytest

from writeguard.state import read_state

from ..support.common import in_thread, running, until
from ..support.crowd import lost_updates, think
from ..support.manual import recipe
from ..support.ports import free_port, http_client

pytestmark = pytest.mark.posix

DJANGO_PROJECT = {
    "models.py": """
from django.db import models

class Counter(models.Model):
    name = models.TextField(primary_key=True)
    value = models.IntegerField()
""",
    "urls.py": """
from django.urls import path
from .views import increment

urlpatterns = [path("<name>", increment)]
""",
    "wsgi.py": """
import os
from django.conf import settings
from django.core.wsgi import get_wsgi_application
from psycopg.conninfo import conninfo_to_dict

options = conninfo_to_dict(os.environ["DATABASE_URL"])
database = {"ENGINE": "django.db.backends.postgresql", "NAME": options.pop("dbname"), "OPTIONS": options}
database |= {"ATOMIC_REQUESTS": True, "CONN_MAX_AGE": None}
site = {"INSTALLED_APPS": ["shop"], "ROOT_URLCONF": "shop.urls", "ALLOWED_HOSTS": ["127.0.0.1"]}
settings.configure(DATABASES={"default": database}, **site)
application = get_wsgi_application()
from . import views
""",
    "__init__.py": "",
}
# A commit takes a moment, as it does with a synchronous replica.
COUNTERS = """
SET ROLE app;
CREATE TABLE shop_counter AS SELECT 'hits' AS name, 0 AS value;
CREATE FUNCTION slowly() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(0.02); RETURN NULL; END';
CREATE CONSTRAINT TRIGGER slow_commit AFTER UPDATE ON shop_counter INITIALLY DEFERRED
    FOR EACH ROW EXECUTE FUNCTION slowly()
"""
OVERDUE = "SELECT id FROM writeguard_members WHERE expires_at < date_part('epoch', now()) - 1"
HAS_READ = "SELECT 1 FROM pg_stat_activity WHERE state ~ 'in transaction' AND query ~ 'shop_counter'"
NO_DECORATOR = "@transaction.non_atomic_requests", ""


@contextmanager
def workers(sandbox, port, sign_of_life, *command, **options):
    with running(sandbox, "-m", *command, "--workers=3", stderr=PIPE, text=True, **options) as server:
        try:
            for _ in range(3):
                assert any(sign_of_life in line for line in server.stderr)
            with http_client(port) as http:
                yield http
        finally:
            server.terminate()  # which ends its workers too
            server.communicate()


@pytest.fixture
def fastapi(sandbox, folder):
    def start(*without):
        (folder / "app.py").write_text(recipe("recipes.md", "# app.py", *without))
        command = "uvicorn", "app:app", "--no-access-log", f"--port={(port := free_port())}"
        return workers(sandbox, port, "Application startup complete", *command)

    return start


def losses_among_tabs(http, may_be_busy=False):
    def add_one(_):
        token = until(lambda: http.post("/locks/doc?agent=alice").json().get("token"))
        text = http.get("/pages/doc/a").text
        think()
        save = partial(http.put, f"/pages/doc/a?agent=alice&token={token}", content=text + "é")
        while (reply := save()).status_code == 423 and may_be_busy:
            pass  # Another tab is in the middle of its write.
        reply.raise_for_status()
        assert http.delete(f"/locks/{token}?agent=alice").json() is True

    return lost_updates(add_one, lambda: len(http.get("/pages/doc/a").text), writers=4, each=5)


def test_under_fastapi_only_the_tab_that_has_the_lock_writes(fastapi, folder):
    with fastapi() as http:
        first, second = (http.post("/locks/doc?agent=alice") for _ in range(2))
        assert (first.status_code, second.status_code) == (200, 423)
        assert second.json()["denied"]["conflicts"][0]["lock"] == first.json()
        token = first.json()["token"]
        assert http.put(f"/pages/doc/a?agent=bob&token={token}", content="x").status_code == 403
        assert http.delete(f"/locks/{token}?agent=bob").status_code == 403
        assert http.put(f"/pages/other?agent=alice&token={token}", content="x").status_code == 409
        assert http.post("/locks/a*?agent=alice").status_code == 400
        http.delete(f"/locks/{token}?agent=alice")
        assert http.put(f"/pages/doc/a?agent=alice&token={token}", content="x").status_code == 409
        assert list(folder.glob("%2F*")) == []
        assert losses_among_tabs(http) == 0
        assert read_state(folder / "locks.db").locks == ()


@pytest.mark.slow
def test_under_fastapi_tabs_that_share_an_owner_lose_updates(fastapi):
    with fastapi(("{secrets.token_hex(8)}", "")) as http:
        until(lambda: losses_among_tabs(http, may_be_busy=True))


@pytest.fixture
def database(server):
    server.sql(COUNTERS, database=(name := server.new_database()))
    return name


@pytest.fixture
def count(server, database):
    return lambda: server.sql("SELECT value FROM shop_counter", database=database)[0][0]


@pytest.fixture
def django(sandbox, folder, server, database):
    def start(*without, flags=()):
        (folder / "shop").mkdir(exist_ok=True)
        for name, code in (DJANGO_PROJECT | {"views.py": recipe("databases.md", "# views.py", *without)}).items():
            (folder / "shop" / name).write_text(code)
        command = "gunicorn", "shop.wsgi", f"--bind=127.0.0.1:{(port := free_port())}", *flags
        return workers(sandbox, port, "Booting worker", *command, extra_env={"DATABASE_URL": server.url(database)})

    return start


@pytest.mark.parametrize("flags", [[], ["--preload"]])
def test_under_django_all_120_increments_are_kept_and_the_workers_leave(django, count, server, database, flags):
    with django(flags=flags) as http:
        assert server.sql("SELECT 1 FROM pg_tables WHERE tablename ~ 'writeguard'", database=database) == []
        lost_updates(lambda _: http.post("/hits").raise_for_status(), count)
        assert len(read_state(server.url(database)).members) > 1
    assert count() == 120
    assert server.sql("SELECT id FROM writeguard_members", database=database) == []


def test_under_django_a_commit_after_the_block_loses_updates(django, count):
    with django(NO_DECORATOR, (", transaction.atomic(durable=True)", "")) as http:
        until(lambda: lost_updates(lambda _: http.post("/hits").raise_for_status(), count))


def test_under_django_a_view_that_lacks_the_decorator_fails_at_once(django, count):
    with django(NO_DECORATOR) as http:
        assert http.post("/hits").status_code == 500
    assert count() == 0


@pytest.mark.parametrize(("without", "expected"), [([], 2), ([("connection.cursor().execute", "")], 1)])
def test_under_django_the_fence_saves_the_write_of_a_worker_that_froze(
    django, count, server, database, without, expected
):
    freeze = "        if request.GET:\n            os.kill(os.getpid(), signal.SIGSTOP)\n        counter.save()"
    changes = (
        ("        counter.save()", freeze),
        ("import os", "import os, signal"),
        ("lazy=True", "lazy=True, member_ttl=2"),
    )
    with django(*changes, *without) as http:
        first = in_thread(http.post, "/hits?freeze")
        until(lambda: server.sql(HAS_READ))
        [pid] = [member.pid for member in read_state(server.url(database)).members]
        try:
            second = in_thread(http.post, "/hits")
            until(lambda: second.done() if without else server.sql(OVERDUE, database=database))
        finally:
            os.kill(pid, signal.SIGCONT)
        first.result(), second.result()
    assert count() == expected
