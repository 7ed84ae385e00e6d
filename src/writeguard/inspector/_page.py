"""The page around the tables: live for the inspector, or still for `show --html`. It loads no other file."""

import base64
import hashlib
import html
from datetime import UTC, datetime
from functools import cache
from importlib.resources import files

from .. import Snapshot
from .._internal import Explainer, TableCopy
from .._values.snapshot import Filter, totals
from .._values.style_names import style_or_stand_in, subject_of
from .._values.text import duration
from ._lock_tables import description, tables
from ._markup import is_unix_time, text
from ._source import Table
from ._view import Query, View, blocks_around

_FIELDS = (("Path", "path", "anywhere"), ("Agent", "agent", "anyone"), ("Find", "find", "token or note"))


def live_page(table: Table, contents: str, query: Query) -> str:
    guarded = subject_of(table.guard.style.name)
    subject = ", ".join(filter(None, (guarded, table.location and f"table {table.location}")))
    status = '<span id="status" class="live">live</span><p id="problem" role="alert" hidden></p>'
    return _page(subject, status, _live_body(table.counters, contents, query))


def page_without_a_table(problem: str, query: Query) -> str:
    """Return a page that says why there is no table.

    Its script goes on asking, and shows the table once that is back.
    """
    status = f'<span id="status" class="stale">no data</span><p id="problem" role="alert">{text(problem)}</p>'
    return _page("", status, _live_body({}, "<main></main>", query))


def _live_body(counters: dict[str, float], contents: str, query: Query) -> str:
    shown = (("waited", duration(n)) if name == "wait_seconds" else (name, f"{n:,}") for name, n in counters.items())
    cells = "".join(f"<div><dt>{name}</dt><dd>{value}</dd></div>" for name, value in shown)
    fields = "\n".join(
        f'<label>{label} <input name="{name}" value="{html.escape(typed or "")}" placeholder="{hint}" '
        'spellcheck="false" autocapitalize="off"></label>'
        for (label, name, hint), typed in zip(_FIELDS, query, strict=True)
    )
    return f"""<dl id="counters">{cells}</dl>
<form id="filters">
{fields}
<button type="button" id="clear">Clear</button> <a id="json" href="snapshot.json">JSON</a>
</form>
{contents}
<script>{_asset("page.js")}</script>"""


def saved_page(snapshot: Snapshot, only: Filter) -> str:
    picked = only.narrow(snapshot)
    view = View(picked, only, "", Explainer(snapshot), blocks_around(picked, snapshot))
    status = f'<span id="status">{totals(view.picked)}, taken {_moment(snapshot.now)}</span>'
    notice = f'<p class="notice">Filtered to {description(view)}, out of {totals(snapshot)}.</p>' if only else ""
    counters: dict[str, float] = {"locks": len(snapshot.locks), "waiters": len(snapshot.waiters)}
    table = Table(TableCopy(snapshot, None, style_or_stand_in(snapshot.style)), counters)
    return _page(subject_of(snapshot.style), status, notice + tables(view, table, has_links=False))


def _moment(now: float) -> str:
    if not is_unix_time(now):
        return f"at {now:,.0f} s on the guard's clock"
    return f"{datetime.fromtimestamp(now, UTC):%Y-%m-%d %H:%M:%S} UTC"


@cache
def content_policy() -> str:
    """Allow only the page's own style and script, so that text which slipped through as markup could do nothing."""
    style, script = (base64.b64encode(hashlib.sha256(_asset(n).encode()).digest()) for n in ("page.css", "page.js"))
    return (
        f"default-src 'none'; style-src 'sha256-{style.decode()}'; script-src 'sha256-{script.decode()}'; "
        "connect-src 'self'; img-src data:; form-action 'self'; base-uri 'none'"
    )


@cache
def _asset(name: str) -> str:
    return files(__package__).joinpath(name).read_text(encoding="utf-8")


def _page(subject: str, status: str, body: str) -> str:
    page = f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{content_policy()}">
<link rel="icon" href="data:,">
<title>writeguard</title>
<style>{_asset("page.css")}</style>
</head>
<body>
<header><h1>writeguard</h1> <span id="subject" class="dim">{text(subject)}</span> {status}</header>
{body}
</body>
</html>"""
    # In ASCII it survives any terminal and any redirect.
    return page.encode("ascii", "xmlcharrefreplace").decode()
