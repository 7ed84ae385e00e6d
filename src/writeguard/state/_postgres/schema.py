"""Choosing the schema for a database's three relations. Members that chose differently wouldn't exclude each other."""

import re
from typing import NamedTuple
from urllib.parse import quote

import psycopg

from ..._values.errors import StateError
from ..._values.text import excerpt
from .._identity import SHARED_TABLE
from .._url import Url
from . import sql
from .link import Link, Statement


class Choice(NamedTuple):
    schema: str
    is_complete: bool  # It has all three relations.


def find(link: Link, url: Url, settled: str | None) -> Choice:
    choice = _choose(link, url, settled, (sql.BEGIN_READING,))
    link.run((sql.COMMIT,))
    return choice


def create(link: Link, url: Url, settled: str | None, settings: Statement) -> str:
    """Make the relations. It looks for them again under a lock, since another role may be making them in its schema."""
    choice = _choose(link, url, settled, (sql.BEGIN,), settings, (sql.TAKE_TURN, SHARED_TABLE.application_id, -1))
    creating = () if choice.is_complete else sql.Statements(choice.schema).create
    link.run(*((text,) for text in creating), (sql.COMMIT,))
    return choice.schema


def _choose(link: Link, url: Url, settled: str | None, *beginning: Statement) -> Choice:
    *_, columns, as_set, _, by_default = link.run(
        *beginning,
        (sql.EXISTING_COLUMNS, sql.array(sql.COLUMNS)),
        (sql.SEARCH_PATH,),
        (sql.FORGET_SET_SEARCH_PATH,),
        (sql.SEARCH_PATH,),
    )
    found: dict[str, dict[str, set[str]]] = {}
    for schema, relation, column in columns:
        found.setdefault(schema, {}).setdefault(relation, set()).add(column)
    # Behind a pooler, a `search_path` that was SET may be the pooler's own choice, or another client's.
    paths = [[name for (name,) in path] for path in (by_default, as_set)]
    chosen = url.schema or settled or _on_the_path(url, paths, set(found))
    relations = found.get(chosen, {})
    for relation, names in relations.items():
        if not names >= sql.COLUMNS[relation]:
            raise StateError(f"{relation} in {url.shown} is another program's table. Choose another schema.", url.shown)
    is_complete = relations.keys() == sql.COLUMNS.keys()
    if not is_complete and (others := sorted(found.keys() - {chosen})) and not _names_a_schema(url):
        raise StateError(
            f"The schema {excerpt(others[0])} of {url.shown} has writeguard's tables, and this role would make a "
            f"second set in {excerpt(chosen)}. To share the first, add schema={quote(others[0])} to the URL. For a "
            "separate set, name its schema in the same way.",
            url.shown,
        )
    return Choice(chosen, is_complete)


def _on_the_path(url: Url, paths: list[list[str]], in_use: set[str]) -> str:
    firsts = sorted({first for path in paths if (first := next((name for name in path if name in in_use), None))})
    if len(firsts) > 1:
        raise StateError(
            f"The schemas {excerpt(firsts[0])} and {excerpt(firsts[1])} of {url.shown} both have writeguard's tables, "
            "and a SET search_path on this connection has changed which is found. Add schema=NAME to the URL.",
            url.shown,
        )
    if not (candidates := firsts + paths[0] + paths[1]):
        names = f" {excerpt(min(in_use))} has writeguard's tables." if in_use else ""
        message = f"The role of {url.shown} has no schema that it may use on its search_path.{names}"
        raise StateError(f"{message} Add schema=NAME to the URL.", url.shown)
    return candidates[0]


def _names_a_schema(url: Url) -> bool:
    options = psycopg.conninfo.conninfo_to_dict(url.for_libpq).get("options")
    return url.schema is not None or re.search(r"search[_-]path=", str(options), re.I) is not None
