"""Small pieces of HTML. Whatever a user wrote passes through `text` or an escaped attribute."""

import html
import re
from collections.abc import Callable, Iterable, Sequence
from urllib.parse import urlencode

from .. import Lock, Waiter
from .._values.text import duration

# Controls, overrides of direction, and what is invisible and joins nothing. Joiners and other spaces belong to names.
_HIDDEN = re.compile("[\x00-\x1f\x7f-\x9f\u200b\u2028-\u202e\u2060-\u206f\ud800-\udfff\ufeff\ufff9-\uffff]")


def text(value: str) -> str:
    """Isolated, so that right-to-left text doesn't reorder what is around it."""
    return f"<bdi>{html.escape(_HIDDEN.sub(lambda match: ascii(match[0])[1:-1], value))}</bdi>"


def dim(markup: str) -> str:
    return f'<span class="dim">{markup}</span>'


def a_few(show: Callable[[str], str], items: Sequence[str]) -> str:
    return ", ".join(map(show, items[:3])) + (dim(f" and {len(items) - 3:,} more") if items[3:] else "")


# By its key, the page's script finds a row again after a change.
Row = tuple[object, *tuple[str, ...]]


def table(name: str, title: str, columns: Sequence[str], rows: Iterable[Row]) -> str:
    def line(key: object, *cells: str) -> str:
        labelled = (f'<td data-label="{column}">{cell}</td>' for column, cell in zip(columns, cells, strict=True))
        return f'<tr data-key="{html.escape(ascii(key))}">{"".join(labelled)}</tr>'

    head, body = "".join(f"<th>{column}</th>" for column in columns), "".join(line(*row) for row in rows)
    grid = f'<table id="{name}"><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>'
    return f'<div data-key="{name}"><h2>{title}</h2><section>{grid}</section></div>' if body else ""


class Cells:
    """At the guard's time `now`. With `has_links`, each path and agent leads to a filter by it."""

    def __init__(self, now: float, has_links: bool) -> None:
        self._now = now
        self._has_links = has_links

    def path(self, path: str) -> str:
        # Segment by segment, so that a parent always stands before its child.
        segments = (text(segment) for segment in path.split("/")) if not path.isascii() else [text(path)]
        return self._link("path", path, f"<code>{'/'.join(segments)}</code>")

    def paths(self, paths: Sequence[str]) -> str:
        return a_few(self.path, paths)

    def name(self, agent: str) -> str:
        return self._link("agent", agent, f"<b>{text(agent)}</b>")

    def agent(self, user: Lock | Waiter) -> str:
        name = self.name(user.agent)
        if user.connection is None:
            return name
        return f'{name} <span class="dim" title="connection {user.connection}">conn. {user.connection % 10_000}</span>'

    def age(self, since: float) -> str:
        return f'<time data-since="{since}">{duration(self._now - since)}</time>'

    def lease(self, lock: Lock) -> str:
        if lock.expires_at is None:
            return dim("until its block ends" if lock.scoped else "no lease")
        left = lock.expires_at - self._now
        bar = f'<progress max="{lock.ttl}" value="{left}" aria-hidden="true"></progress> ' if lock.ttl else ""
        return f'{bar}<time data-until="{lock.expires_at}">{duration(left)}</time>'

    def note(self, user: Lock | Waiter) -> str:
        return f"<q>{text(user.note)}</q>" if user.note else ""

    def token(self, lock: Lock, *, is_live: bool = True) -> str:
        """Its `#` comes from the style sheet and so is never copied, since a shell would take it for a comment."""
        end = f' <a class="end" href="?find={lock.token}">end\u2026</a>' if is_live and self._has_links else ""
        return f'<span class="dim token">{lock.token}</span>{end}'

    def _link(self, field: str, value: str, markup: str) -> str:
        return f'<a href="?{urlencode({field: value})}">{markup}</a>' if self._has_links else markup
