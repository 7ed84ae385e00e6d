"""The page around a snapshot: live for the inspector, or still for `show --html`. It loads nothing."""

import base64
import hashlib
import html
from functools import cache
from importlib.resources import files

from .. import Snapshot, Stats
from .._values.snapshot import totals
from .._values.text import duration
from ._tables import tables, text

_COUNTERS = (
    "locks",
    "waiters",
    "granted",
    "denied",
    "released",
    "expired",
    "swept",
    "revoked",
    "timeouts",
    "deadlocks",
)


def live_page(snapshot: Snapshot, stats: Stats, focus: str | None, path: str, agent: str) -> str:
    """`path` and `agent` are the filters as typed, and `focus` is that path, canonical."""
    counters = [(name, f"{getattr(stats, name):,}") for name in _COUNTERS] + [("waited", duration(stats.wait_seconds))]
    cells = "".join(f"<div><dt>{name}</dt><dd>{value}</dd></div>" for name, value in counters)
    controls = f"""<dl id="counters">{cells}</dl>
<form id="filters">
<label>Path <input name="path" value="{html.escape(path)}" placeholder="anywhere" spellcheck="false"></label>
<label>Agent <input name="agent" value="{html.escape(agent)}" placeholder="anyone" spellcheck="false"></label>
<button type="button" id="clear">Clear</button> <a id="json" href="snapshot.json">JSON</a>
</form>
<p id="problem" role="alert" hidden></p>"""
    status = '<span id="status" class="live">live</span>'
    return _page(snapshot, focus, status, controls, f"<script>{_asset('page.js')}</script>")


def saved_page(snapshot: Snapshot, focus: str | None) -> str:
    return _page(snapshot, focus, f'<span id="status">{totals(snapshot)}</span>', "", "")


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


def _page(snapshot: Snapshot, focus: str | None, status: str, controls: str, script: str) -> str:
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
<header><h1>writeguard</h1> <span class="dim">{text(snapshot.style)} paths</span> {status}</header>
{controls}
<main data-now="{snapshot.now}">{tables(snapshot, focus)}</main>
{script}
</body>
</html>"""
    # In ASCII it survives any terminal and any redirect.
    return page.encode("ascii", "xmlcharrefreplace").decode()
