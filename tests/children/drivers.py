"""One transaction through each driver, behind `execute` and `commit`. A statement goes in as users would pass it."""

import asyncio
from types import SimpleNamespace

import psycopg


def with_psycopg(url, level):
    connection = psycopg.connect(url)
    connection.isolation_level = psycopg.IsolationLevel[level]
    # With parameters, even none, it looks for placeholders.
    return SimpleNamespace(execute=lambda statement: connection.execute(statement, ()), commit=connection.commit)


def with_asyncpg(url, level):
    import asyncpg

    run = asyncio.Runner().run
    connection = run(asyncpg.connect(url, statement_cache_size=0))
    run((transaction := connection.transaction(isolation=level.lower())).start())
    # Unlike `execute`, `fetch` prepares the statement.
    return SimpleNamespace(execute=lambda text: run(connection.fetch(text)), commit=lambda: run(transaction.commit()))


def with_sqlalchemy(url, level):
    from sqlalchemy import create_engine, text

    connection = create_engine(url.replace(":", "+psycopg:", 1), isolation_level=level.replace("_", " ")).connect()
    return SimpleNamespace(execute=lambda statement: connection.execute(text(statement)), commit=connection.commit)


def with_django(url, level):
    from django.conf import settings
    from django.db import connection, transaction

    options = psycopg.conninfo.conninfo_to_dict(url) | {"isolation_level": psycopg.IsolationLevel[level]}
    database = {"ENGINE": "django.db.backends.postgresql", "NAME": options.pop("dbname"), "OPTIONS": options}
    if not settings.configured:
        settings.configure(DATABASES={"default": database})
    connection.close()
    transaction.set_autocommit(False)
    return SimpleNamespace(execute=lambda text: connection.cursor().execute(text, []), commit=transaction.commit)
