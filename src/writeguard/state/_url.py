"""Taking a PostgreSQL URL apart, without ever showing its password.

`urllib.parse` won't do, since it splits a password with a `?` or `#` elsewhere than libpq does, and knows no list of
hosts. libpq's own parser refuses our `table` and `schema`, and isn't there without the extra.
"""

import os
import re
from typing import NamedTuple
from urllib.parse import unquote

from .._values import arguments
from .._values.errors import StateError
from .._values.text import needs_extra, printable

_find_scheme = re.compile(r"\s*postgres(?:ql)?(?:\+\w+)?:(?=//)", re.I).match
_HOST = r"(?:\[[^\]@/]*\]|[^@/?:,\[]*)(?::\d*)?"
_split = re.compile(rf"//(?:([^@/:]*)(?::[^@/]*)?@)?({_HOST}(?:,{_HOST})*(?:/[^@?]*)?)(?:\?(.*))?", re.S).fullmatch
_may_have_an_at = re.compile(r"(user|password|passfile|application_name|options|table|schema|ssl\w+|krb\w+)=").match
_LONGEST_SCHEMA = 63  # PostgreSQL cuts a name short after this many bytes, so two longer names could mean one schema.

_HOW_TO_ESCAPE = "In a password, write '@' as %40, '/' as %2F, '?' as %3F and '%' as %25."


class Url(NamedTuple):
    for_libpq: str
    table: str
    shown: str  # This has no password, and no parameter that could be one.
    schema: str | None = None
    is_ambiguous: bool = False  # Some of its password may have been taken for another part.

    def __repr__(self) -> str:
        return repr(self.shown)


def as_url(location: object) -> Url | None:
    """Parse a URL, or return `None` if the location doesn't start as a PostgreSQL URL does."""
    text = os.fspath(location) if isinstance(location, os.PathLike) else location
    if not isinstance(text, str) or (scheme := _find_scheme(text)) is None:
        return None
    rest = text[scheme.end() :].strip()
    if "\0" in rest or (parts := _split(rest)) is None:
        raise ValueError(f"location isn't a valid URL. {_HOW_TO_ESCAPE}")
    user, place, query = parts.groups()
    settings = [setting for setting in (query or "").split("&") if setting]
    table, schema = _own_setting(settings, "table"), _own_setting(settings, "schema")
    if schema is not None and len(schema.encode()) > _LONGEST_SCHEMA:
        raise ValueError(f"The URL's schema has more than {_LONGEST_SCHEMA} bytes, which is PostgreSQL's limit.")
    theirs = "&".join(setting for setting in settings if not setting.startswith(("table=", "schema=")))
    for_libpq = f"postgresql:{rest[: parts.end(2)]}{'?' if theirs else ''}{theirs}"
    if re.search(r"[?&; ]\w+=", f"{user}@{place}") or any("@" in s and not _may_have_an_at(s) for s in settings):
        return Url(for_libpq, table or "default", "postgresql://...", schema, is_ambiguous=True)
    ours = "&".join(f"{key}={value}" for key, value in (("schema", schema), ("table", table)) if value)
    shown = f"postgresql://{f'{user}@' if user else ''}{place}{'?' if ours else ''}{ours}"
    return Url(for_libpq, table or "default", printable(shown), schema)


def _own_setting(settings: list[str], key: str) -> str | None:
    values = [unquote(setting.partition("=")[2]) for setting in settings if setting.startswith(f"{key}=")]
    if len(values) > 1 or "\0" in "".join(values):
        raise ValueError(f"location can name one {key}, and its name can't have a NUL character.")
    return arguments.name(values[0], f"The URL's {key}") if values else None


def require_driver(url: Url) -> None:
    """Raise unless psycopg is installed, and can read this URL."""
    if url.is_ambiguous:
        raise ValueError(f"location isn't a valid URL. Its parameters come after one '?'. {_HOW_TO_ESCAPE}")
    try:
        import psycopg
    except ImportError as error:
        raise StateError(needs_extra("A shared table on PostgreSQL", "postgres")) from error
    try:
        psycopg.conninfo.conninfo_to_dict(url.for_libpq)
    except (psycopg.Error, UnicodeError) as error:
        # libpq's message quotes the part that it couldn't read, which may be the password, or follow an '&' in it.
        unknown = re.search(r'invalid URI query parameter: ("\w+")', str(error))
        is_safe = unknown is not None and "password=" not in url.for_libpq
        cause = f"libpq has no parameter {unknown[1]}" if unknown and is_safe else "check its parameters"
    else:
        return
    raise ValueError(f"{url.shown} isn't a valid URL: {cause}. In a value, write '%' as %25 and '&' as %26.")
