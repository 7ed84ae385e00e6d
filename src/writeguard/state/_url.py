"""Telling a PostgreSQL URL from a file's path, and taking it apart without ever showing its password."""

import os
import re
from typing import NamedTuple
from urllib.parse import unquote

from .._values import arguments
from .._values.errors import StateError
from .._values.text import needs_extra, printable

_WHAT_TO_PASS = "Pass the path of a file, or a URL like postgresql://user@host/database."
_find_scheme = re.compile(r"\s*([a-z][a-z0-9.-]+)(?:\+\w+)?:(?=//)|\s*(?:jdbc:)?postgres(?:ql)?(?:\+\w+)?:", re.I).match
_is_in_libpqs_other_form = re.compile(r"\s*(host|hostaddr|port|dbname|user|password|service)\s*=").match
_HOST = r"(?:\[[^\]@/]*\]|[^@/?:,\[]*)(?::\d*)?"
_split = re.compile(rf"//(?:([^@/:]*)(?::[^@/]*)?@)?({_HOST}(?:,{_HOST})*(?:/[^@?]*)?)(?:\?(.*))?", re.S).fullmatch


class Url(NamedTuple):
    for_libpq: str
    table: str
    shown: str  # with no password, and no parameter that could be one

    def __repr__(self) -> str:
        return repr(self.shown)


def is_postgres_url(source: object) -> bool:
    """For the readers, to which anything else has always been a path."""
    return isinstance(source, str) and re.match(r"\s*postgres(ql)?(\+\w+)?://", source, re.I) is not None


def as_url(location: object) -> Url | None:
    """`None` for what can only be a path."""
    text = os.fspath(location) if isinstance(location, os.PathLike) else location
    if not isinstance(text, str):
        return None
    if _is_in_libpqs_other_form(text):
        raise ValueError(f"location can't be a list of connection settings. {_WHAT_TO_PASS}")
    if (scheme := _find_scheme(text)) is None:
        return None
    if (scheme[1] or "").lower() not in ("postgres", "postgresql"):
        kind = f"a {scheme[1]}:// URL" if scheme[1] else "a URL that doesn't start with postgresql://"
        raise ValueError(f"location can't be {kind}. {_WHAT_TO_PASS}")
    rest = text[scheme.end() :].strip()
    if "\0" in rest or (parts := _split(rest)) is None:
        raise ValueError("location isn't a valid URL. In a password, write '@' as %40, '/' as %2F and '%' as %25.")
    user, place, query = parts.groups()
    settings = [setting for setting in (query or "").split("&") if setting]
    tables = [unquote(setting[6:]) for setting in settings if setting.startswith("table=")]
    if len(tables) > 1 or "\0" in "".join(tables):
        raise ValueError("location can name one table, and its name can't have a NUL character.")
    table = arguments.name(tables[0], "The URL's table") if tables else "default"
    for_libpq = "&".join(setting for setting in settings if not setting.startswith("table="))
    shown = f"postgresql://{f'{user}@' if user else ''}{place}{f'?table={table}' if tables else ''}"
    return Url(f"postgresql:{rest[: parts.end(2)]}{'?' * bool(for_libpq)}{for_libpq}", table, printable(shown))


def require_driver(url: Url) -> None:
    try:
        import psycopg
    except ImportError as error:
        raise StateError(needs_extra("A shared table on PostgreSQL", "postgres")) from error
    try:
        psycopg.conninfo.conninfo_to_dict(url.for_libpq)
    except (psycopg.Error, UnicodeError) as error:
        # libpq's message quotes the part that it couldn't read, which may be the password.
        unknown = re.search(r'invalid URI query parameter: ("\w+")', str(error))
        cause = f"libpq has no parameter {unknown[1]}" if unknown else "check its parameters, and write '%' as %25"
    else:
        return
    raise ValueError(f"{url.shown} isn't a valid URL: {cause}.")
