"""The beginning and the end of a tool call that may write."""

import os
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from typing import TYPE_CHECKING, NamedTuple

from .._git import ROOT_VARIABLE, init_notes
from .._platform.file_names import native, real_name
from . import activity
from .activity import IDLE_AFTER, Author, work_of
from .effects import Effects, Write
from .incoming import Blocked, Options
from .saved.checkouts import Checkout
from .saved.limits import prune_if_due
from .saved.objects import id_of
from .saved.record import Content, NamedWrite, Record, ToolCall
from .saved.scan import fingerprint_of, status_of
from .saved.watch import look
from .sessions import Session

if TYPE_CHECKING:
    from .call_locks import CallLocks
    from .shell.git_commands import Touched

_LONGEST_QUOTES = 200_000  # An edit that quotes more characters than this isn't checked against the file.


class _Named(NamedTuple):
    """What a call names in one checkout, by path."""

    writes: dict[str, Write]
    mentions: list[str]


class ToolCalls:
    """Begins and ends tool calls, during one event of the hook. `folder` is the agent's working folder."""

    def __init__(self, session: Session, author: Author, folder: str, options: Options) -> None:
        self._session, self._author, self._folder, self._options = session, author, folder, options
        explicit = options.root or os.environ.get(ROOT_VARIABLE)
        self._explicit_root = os.path.realpath(native(os.path.expanduser(explicit))) if explicit else None
        self._checkouts: dict[str, Checkout | None] = {}
        self.remarks: list[str] = []  # These are for the user.
        self.warnings: dict[str, str] = {}  # By file, these say that another agent is working there.

    def checkout_of(self, folder: str) -> Checkout | None:
        """Return the checkout around a folder, or `None` if there is nothing to watch, as in one that is read-only."""
        if folder not in self._checkouts:
            checkout = Checkout.around(folder, self._explicit_root)
            is_meant = checkout is not None and (not self._options.user or init_notes(checkout.root))
            self._checkouts[folder] = checkout if checkout and is_meant and os.access(checkout.root, os.W_OK) else None
        return self._checkouts[folder]

    # The beginning

    def begin(self, id: str, effects: Effects) -> list[Checkout]:
        """Lock, save and judge. Return the checkouts that it has entered, or raise `ValueError` to block the call."""
        named, touched = self._named_by(effects), self._touched_by(effects)
        if not (effects.writes or touched):
            with self._records(sorted(named)) as records:
                self._enter(records, id, effects, named, touched, None)
            return list(named)
        with self._locks() as locks:
            git_files = [name for _, names in touched for name in names]
            locks.want(effects.writes, git_files, {command.folder for command in effects.git}, effects.is_an_edit)
            while True:
                locks.wait()  # No record is locked meanwhile, since the call that it waits for needs that to end.
                with self._records(sorted(named)) as records:
                    if self._enter(records, id, effects, named, touched, locks):
                        return list(named)

    def _named_by(self, effects: Effects) -> dict[Checkout, _Named]:
        named: dict[Checkout, _Named] = {}

        def paths_of(name: str, follows_links: bool) -> Iterator[tuple[_Named, str]]:
            folder, last = os.path.split(name)
            is_a_link = not follows_links and os.path.islink(name)
            real = os.path.join(real_name(folder), last) if is_a_link else real_name(name)
            checkout = self.checkout_of(real if not is_a_link and os.path.isdir(real) else os.path.dirname(real))
            if checkout is not None:
                names = named.setdefault(checkout, _Named({}, []))
                if (path := checkout.path_of(real)) is not None:
                    yield names, path

        for name, write in effects.writes.items():
            for names, path in paths_of(name, follows_links=write.action != "remove"):
                names.writes[path] = write
        for name in dict.fromkeys([self._folder, *effects.mentions]):
            for names, path in paths_of(name, follows_links=True):
                names.mentions.append(path)
        return named

    def _touched_by(self, effects: Effects) -> list["Touched"]:
        if not effects.git:
            return []
        from .shell.git_commands import touched_by

        return [touched for touched in touched_by(effects.git) if touched.names]

    def _enter(
        self,
        records: list[Record],
        id: str,
        effects: Effects,
        named: dict[Checkout, _Named],
        touched: list["Touched"],
        locks: "CallLocks | None",
    ) -> bool:
        """Enter the call in the records. Return `False` if someone has come between the look and the lock."""
        discarded: dict[str, list[str]] = defaultdict(list)
        for action, names in touched:
            discarded[action] += map(os.path.normpath, names)
        for record in records:
            writes, mentions = named[record.checkout]
            mentions += filter(None, map(record.checkout.path_of, discarded["discards ignored"]))
            self._look(record, [*writes, *mentions], locks=locks)
            record.calls = [call for call in record.calls if not self._is_this(call, id)]
        with ExitStack() as undo:
            locked_in: list[str] | None = []
            if locks is not None:
                self._judge(records, id, effects, named, touched)
                locked_in = locks.take(id, undo)
            if locked_in is None or not all(_is_current(record, named[record.checkout]) for record in records):
                return False
            for record in records:
                writes, mentions = named[record.checkout]
                paths = record.files.keys() & map(record.checkout.path_of, discarded["discards"])
                planned = dict.fromkeys(paths, _planned(Write("overwrite")))
                planned |= {path: _planned(write) for path, write in writes.items()}
                who = self._author, self._session.key, self._session.process
                record.calls.append(
                    ToolCall(id, *who, time.time(), effects.is_an_edit, planned, mentions, locked_in, {})
                )
                record.save()
            undo.pop_all()
        return True

    def _judge(
        self, records: list[Record], id: str, effects: Effects, named: dict[Checkout, _Named], touched: list["Touched"]
    ) -> None:
        from .saved.refusals import Judge

        work = work_of(activity.activity_of(self._author), self._author)
        # Some agents run both the user's hook and the project's. If the first has refused the call, the second must
        # too, since the model hasn't seen the first one's diff yet.
        if work["refusal"] is not None and [*work["refusal"][:2]] == [id, not self._options.user]:
            raise Blocked(work["refusal"][2])
        reasons: list[str] = []
        shown: dict[str, Content] = {}
        for record in records:
            judge = Judge(record, self._author, work["seen_files"], self._folder, time.time())
            writes = named[record.checkout].writes
            reasons += self._busy_under_the_parents_lock(record, writes)
            reasons += (*judge.reasons_against_writes(writes, effects.is_an_edit), *judge.reasons_against_git(touched))
            shown |= judge.shown
            for path in writes:
                if others := judge.others_at_work(path):
                    who = " and ".join(author.name for author in others)
                    warning = f"{who} is working in {path} too. Keep those changes, and read it again before each edit."
                    self.warnings[record.checkout.name_of(path)] = warning
        if reasons:
            with activity.changing(self._author) as changed:
                work = work_of(changed, self._author)
                work["seen_files"] |= {name: (content, time.time()) for name, content in shown.items()}
                work["remarks"] += self.remarks
                work["refusal"] = id, self._options.user, reasons
            for record in records:
                record.save()
            raise Blocked(reasons)

    def _busy_under_the_parents_lock(self, record: Record, writes: dict[str, Write]) -> Iterator[str]:
        """Yield a refusal if another subagent is writing one of these files.

        Under their parent's lock, neither has one.
        """
        for call in record.calls:
            is_a_rival = call.agent == self._session.key and call.author.name != self._author.name
            if is_a_rival and call.began > time.time() - IDLE_AFTER and (paths := call.writes.keys() & writes):
                yield f"A call of {call.author.name} is writing {min(paths)}. Try again in a moment."

    # The end

    def end(self, checkouts: list[Checkout], id: str, has_succeeded: bool) -> None:
        """End a call at its own event."""
        with self._records(checkouts) as records:
            is_locked = any(call.locked_in and self._is_this(call, id) for record in records for call in record.calls)
            with _loading_the_guard() if is_locked else nullcontext():
                for record in records:
                    self._look(record, ending=id)
            ended = self._remove(records, lambda call: self._is_this(call, id))
            if has_succeeded and any(call.changed for _, call in ended):
                self._count_as_seen(ended, {record.checkout: record for record in records})
        self._close(ended)

    def abandon(self, checkouts: list[Checkout], subagents_too: bool, always_looks: bool) -> None:
        """End the calls that had no event of their own, as after an interrupt or when the user declined one."""

        def is_meant(call: ToolCall) -> bool:
            is_in_the_family = subagents_too and call.author.session == self._author.session
            return is_in_the_family or call.author.is_same_as(self._author)

        with self._records(checkouts) as records:
            for record in records:
                if always_looks or any(map(is_meant, record.calls)):
                    # A command may never have run, so a change to a file that it names may be the user's.
                    record.calls = [_abandoned(call) if is_meant(call) else call for call in record.calls]
                    self._look(record)
            ended = self._remove(records, is_meant)
        self._close(ended)

    def _remove(self, records: list[Record], is_meant: Callable[[ToolCall], bool]) -> list[tuple[Checkout, ToolCall]]:
        ended = [(record.checkout, call) for record in records for call in record.calls if is_meant(call)]
        for record in records:
            record.calls = [call for call in record.calls if not is_meant(call)]
            record.save()
            prune_if_due(record)
        return ended

    def _count_as_seen(self, ended: list[tuple[Checkout, ToolCall]], records: dict[Checkout, Record]) -> None:
        """Count a file as seen by its author if that wrote it whole, or had seen all of it before changing it."""
        with activity.changing(self._author) as changed:
            seen_files = work_of(changed, self._author)["seen_files"]
            for checkout, call in ended:
                for path, step in call.changed.items():
                    name = checkout.name_of(path)
                    if step is not None and (
                        seen_files.get(name, [""])[0] == step[0]
                        or _has_written_all(records[checkout], call, path, step)
                    ):
                        seen_files[name] = step[1], time.time()

    def _close(self, ended: list[tuple[Checkout, ToolCall]], locks: "CallLocks | None" = None) -> None:
        if not any(call.locked_in or call.changed for _, call in ended):
            return
        with ExitStack() as stack:
            locks = locks or stack.enter_context(self._locks())
            for checkout, call in ended:
                locks.record_writes(call.author.name, list(map(checkout.name_of, call.changed)))
            for owner, id, roots in {(call.author.name, call.id, (*call.locked_in,)) for _, call in ended}:
                locks.release(owner, id, list(roots))

    # Telling agents and their users

    def take_news(self, checkout: Checkout) -> list[str]:
        from .saved.notices import take_news

        with self._records([checkout]) as [record]:
            news = take_news(record, self._author, self._folder)
            record.save()
        return news

    def remark_once(self, checkouts: list[Checkout], remark: str) -> None:
        with self._records(checkouts) as records:
            for record in records:
                self.remarks += record.not_yet_said([remark])
                record.save()

    # Shared steps

    def _is_this(self, call: ToolCall, id: str) -> bool:
        return call.id == id and call.author.is_same_as(self._author)

    def _look(
        self,
        record: Record,
        named: list[str] | None = None,
        ending: str | None = None,
        locks: "CallLocks | None" = None,
    ) -> None:
        """Bring a record up to date, and end the calls of agents that have died."""
        dead = [call for call in record.calls if call.process is not None and call.process.has_ended()]
        record.calls = [_abandoned(call) if call in dead else call for call in record.calls]
        self.remarks += look(record, named or (), ending)
        if dead:
            gone = {(call.author, call.id) for call in dead}
            self._close(self._remove([record], lambda call: (call.author, call.id) in gone), locks)

    @contextmanager
    def _records(self, checkouts: list[Checkout]) -> Iterator[list[Record]]:
        with ExitStack() as stack:
            try:
                yield [stack.enter_context(Record.locked(checkout)) for checkout in sorted(checkouts)]
            except OSError as error:
                problem = (
                    f"The uncommitted files can't be saved, so nothing may write to them until that is mended: {error}"
                )
                raise ValueError(problem) from error

    def _locks(self) -> "CallLocks":
        from .call_locks import CallLocks

        return CallLocks(self._author.name, self._session.name, self._options)


@contextmanager
def _loading_the_guard() -> Iterator[None]:
    """Import the guard on a thread during the block. In a large checkout, waiting for git takes as long."""
    from importlib import import_module
    from threading import Thread

    (loader := Thread(target=import_module, args=[".call_locks", __package__])).start()
    try:
        yield
    finally:
        loader.join()


def _planned(write: Write) -> NamedWrite:
    quotes = list(write.quotes) if sum(map(len, write.quotes)) <= _LONGEST_QUOTES else []
    content = None if write.content is None else id_of(write.content)
    return NamedWrite(write.action, "redirection" if write.is_a_redirection else "named", content, quotes)


def _has_written_all(record: Record, call: ToolCall, path: str, step: tuple[Content, Content]) -> bool:
    """Return whether all of a file's text is this call's. A file that git has put back may have anyone's."""
    (before, after), write = step, call.writes.get(path)
    is_whole = write is not None and write.action != "change"
    if after is None or (write is not None and write.content == after):
        return is_whole
    if (file := record.files.get(path)) is None or not file.changes:
        return False
    is_new = before is None and (file.status is None or file.status.head is None)
    return is_new or is_whole


def _abandoned(call: ToolCall) -> ToolCall:
    """Return the call with only those writes that can be checked against what the files now hold."""
    writes = {path: write for path, write in call.writes.items() if write.content is not None or write.quotes}
    return call._replace(writes=writes, mentions=[*call.mentions, *call.writes], is_abandoned=True)


def _is_current(record: Record, named: _Named) -> bool:
    """Return whether the files that a call overwrites are still as they were judged."""
    for path, write in named.writes.items():
        if write.action == "overwrite" and (file := record.files.get(path)) is not None:
            with suppress(OSError):
                status = status_of(name := record.checkout.name_of(path))
                is_same = fingerprint_of(status) == file.fingerprint
                if not is_same and (status and record.objects.save_file(name, status)) != file.content:
                    return False
    return True
