"""Small pieces of HTML. Whatever a user wrote passes through `text` or an escaped attribute."""

import html
import re
import time
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from urllib.parse import quote_plus

from .. import Lock, Waiter
from .._platform import clocks
from .._values.text import duration

# These are controls, overrides of direction, and invisible characters that join nothing. Joiners and other spaces
# belong in names.
_HIDDEN = re.compile("[\x00-\x1f\x7f-\x9f\u200b\u2028-\u202e\u2060-\u206f\ud800-\udfff\ufeff\ufff9-\uffff]")


def text(value: str) -> str:
    """Escape a user's text, and isolate it, so that right-to-left text doesn't reorder what is around it."""
    return f"<bdi>{html.escape(_HIDDEN.sub(lambda match: ascii(match[0])[1:-1], value))}</bdi>"


def dim(markup: str) -> str:
    return f'<span class="dim">{markup}</span>'


def a_few(show: Callable[[str], str], items: Sequence[str]) -> str:
    return ", ".join(map(show, items[:3])) + (dim(f" and {len(items) - 3:,} more") if items[3:] else "")


def command(line: str) -> str:
    return f'<span class="command"><code>{text(line)}</code> <button type="button" class="copy">Copy</button></span>'


def is_unix_time(now: float) -> bool:
    """Return whether a time could be a real one. A test's clock may begin at zero."""
    return 1e9 < now < 1e10


# By its key, the page's script finds a row again after a change. A short row's last cell fills the rest.
TableRow = tuple[object, *tuple[str, ...]]


def table(name: str, title: str, columns: Sequence[str], rows: Iterable[TableRow], remark: str = "") -> str:
    def line(key: object, *cells: str) -> str:
        labelled = [f'<td data-label="{column}">{cell}</td>' for column, cell in zip(columns, cells, strict=False)]
        if len(cells) < len(columns):
            labelled[-1] = f'<td colspan="{len(columns) - len(cells) + 1}">{cells[-1]}</td>'
        return f'<tr data-key="{html.escape(ascii(key))}">{"".join(labelled)}</tr>'

    head, body = "".join(f"<th>{column}</th>" for column in columns), "".join(line(*row) for row in rows)
    grid = f'<table id="{name}"><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>'
    heading = f"<h2>{title}</h2>" + (f'<p class="dim remark">{remark}</p>' if remark else "")
    return f'<div data-key="{name}">{heading}<section>{grid}</section></div>' if body else ""


class Cells:
    """Makes the cells of a table, as of the guard's time `now`.

    With `has_links`, a path or an agent leads to a filter.
    """

    def __init__(self, now: float, has_links: bool, age: float = 0.0) -> None:
        """`now` was read `age` seconds ago."""
        self._now = now
        self._has_links = has_links
        # Many rows have the same name, or the same second.
        self.name = cache(self._name)
        self._date = cache(lambda second: time.strftime("%Y-%m-%d %H:%M:%S %z", time.localtime(second)))
        self._to_unix_time = 0.0 if is_unix_time(now) else clocks.wall_time() - age - now

    def on_the_tables_clock(self, unix_time: float) -> float:
        return unix_time - self._to_unix_time

    def path(self, path: str) -> str:
        # Each segment is isolated, so that a parent always stands before its child.
        segments = (text(segment) for segment in path.split("/")) if not path.isascii() else [text(path)]
        return self._link("path", path, f"<code>{'/'.join(segments)}</code>")

    def paths(self, paths: Sequence[str]) -> str:
        return a_few(self.path, paths)

    def _name(self, agent: str) -> str:
        return self._link("agent", agent, f"<b>{text(agent)}</b>")

    def agent(self, user: Lock | Waiter) -> str:
        name = self.name(user.agent)
        if user.connection is None:
            return name
        return f'{name} <span class="dim" title="connection {user.connection}">conn. {user.connection % 10_000}</span>'

    def age(self, since: float) -> str:
        return f'<time data-since="{since}"{self._clock_time(since)}>{duration(self._now - since)}</time>'

    def ago(self, at: float) -> str:
        return f"{self.age(at)} ago"

    def lease(self, lock: Lock) -> str:
        if lock.expires_at is None:
            return dim("until its block ends" if lock.scoped else "no lease")
        left = lock.expires_at - self._now
        bar = f'<progress max="{lock.ttl}" value="{left}" aria-hidden="true"></progress> ' if lock.ttl else ""
        return f'{bar}<time data-until="{lock.expires_at}">{duration(left)}</time>'

    def note(self, user: Lock | Waiter) -> str:
        return f"<q>{text(user.note)}</q>" if user.note else ""

    def token(self, lock: Lock, *, is_live: bool = True) -> str:
        """Show a token.

        Its `#` comes from the style sheet and so is never copied, since a shell would see a comment.
        """
        end = f' <a class="end" href="?find={lock.token}">end\u2026</a>' if is_live and self._has_links else ""
        return f'<span class="dim token">{lock.token}</span>{end}'

    def block(self, lock: Lock) -> str:
        token = self._link("find", str(lock.token), f'<span class="dim token">{lock.token}</span>')
        return f"{dim('the block of')} {self.agent(lock)} {dim('on')} {self.paths(lock.paths + lock.reads)} {token}"

    def _clock_time(self, at: float) -> str:
        """Return a `title` with the date. A saved page has none if the guard had a clock of its own."""
        moment = at + self._to_unix_time
        if not (is_unix_time(moment) and (self._has_links or is_unix_time(at))):
            return ""
        return f' title="{self._date(int(moment))}"'

    def _link(self, field: str, value: str, markup: str) -> str:
        return f'<a href="?{field}={quote_plus(value)}">{markup}</a>' if self._has_links else markup
