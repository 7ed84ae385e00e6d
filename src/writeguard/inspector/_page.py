"""The page around a snapshot: live for the inspector, or still for `show --html`. It loads nothing."""

import base64
import hashlib
import html
from datetime import UTC, datetime
from functools import cache
from importlib.resources import files

from .. import Snapshot
from .._engine.obstacles import ObstacleFinder
from .._values.snapshot import Filter, totals
from .._values.style_names import subject_of
from .._values.text import duration
from ._markup import text
from ._tables import description, tables
from ._view import Query, View

_FIELDS = (("Path", "path", "anywhere"), ("Agent", "agent", "anyone"), ("Find", "find", "a token or a note"))


def live_page(style: str, counters: dict[str, float], contents: str, query: Query) -> str:
    shown = (("waited", duration(n)) if name == "wait_seconds" else (name, f"{n:,}") for name, n in counters.items())
    cells = "".join(f"<div><dt>{name}</dt><dd>{value}</dd></div>" for name, value in shown)
    fields = "\n".join(
        f'<label>{label} <input name="{name}" value="{html.escape(typed or "")}" placeholder="{hint}" '
        'spellcheck="false" autocapitalize="off"></label>'
        for (label, name, hint), typed in zip(_FIELDS, query, strict=True)
    )
    body = f"""<dl id="counters">{cells}</dl>
<form id="filters">
{fields}
<button type="button" id="clear">Clear</button> <a id="json" href="snapshot.json">JSON</a>
</form>
{contents}
<script>{_asset("page.js")}</script>"""
    return _page(style, '<span id="status" class="live">live</span><p id="problem" role="alert" hidden></p>', body)


def saved_page(snapshot: Snapshot, only: Filter) -> str:
    view = View(only.narrow(snapshot), only, "", ObstacleFinder(snapshot))
    status = f'<span id="status">{totals(view.picked)}, taken {_moment(snapshot.now)}</span>'
    notice = f'<p class="notice">Filtered to {description(view)}, out of {totals(snapshot)}.</p>' if only else ""
    counters: dict[str, float] = {"locks": len(snapshot.locks), "waiters": len(snapshot.waiters)}
    return _page(snapshot.style, status, notice + tables(view, counters, has_links=False))


def _moment(now: float) -> str:
    if not 1e9 < now < 1e10:  # no Unix time of these centuries, so the guard has a clock of its own
        return f"at {now:,.0f} s on the guard's clock"
    return f"{datetime.fromtimestamp(now, UTC):%Y-%m-%d %H:%M:%S} UTC"


@cache
def content_policy() -> str:
    """Only the page's own style and script run, so text that slipped through as markup could do nothing."""
    style, script = (base64.b64encode(hashlib.sha256(_asset(n).encode()).digest()) for n in ("page.css", "page.js"))
    return (
        f"default-src 'none'; style-src 'sha256-{style.decode()}'; script-src 'sha256-{script.decode()}'; "
        "connect-src 'self'; img-src data:; form-action 'self'; base-uri 'none'"
    )


@cache
def _asset(name: str) -> str:
    return files(__package__).joinpath(name).read_text(encoding="utf-8")


def _page(style: str, status: str, body: str) -> str:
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
<header><h1>writeguard</h1> <span id="subject" class="dim">{text(subject_of(style))}</span> {status}</header>
{body}
</body>
</html>"""
    # In ASCII it survives any terminal and any redirect.
    return page.encode("ascii", "xmlcharrefreplace").decode()
