"""The commands `restore` and `disown`."""

import os
import sys
import time
from argparse import Namespace
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress

from .. import LockConflict, StateError
from .._agents import leases
from .._agents.activity import Author, is_working
from .._agents.call_locks import CallLocks
from .._agents.git_queries import Repository, lockable
from .._agents.incoming import Options
from .._agents.leases import explained
from .._agents.owners import acting_agent, own_names, session_around
from .._agents.saved.checkouts import Checkout
from .._agents.saved.record import FileChange, Loss, Record, checkouts_beside
from .._agents.saved.restore import MergeConflict, RestoredFile, last_losses, list_replaced, put_back, restored
from .._agents.saved.scan import content_on_disk
from .._agents.saved.watch import look
from .._agents.typed_paths import Typed
from .._internal import by_project, explicit_root, find_root, required
from .._platform.file_names import native, real_name
from .._values.paths import covers
from .._values.styles import path_text
from .._values.text import duration, excerpt, listing
from .output import say, warn

_LONGEST_WAIT = 5.0  # A tool call that is writing one of the files is waited for this many seconds.

_ByFile = dict[tuple[Record, str], list[Loss]]


def restore(options: Namespace) -> int:
    if not options.paths:
        if options.print or options.saved:
            raise ValueError("--print and --saved need a PATH. Without them, restore lists what was undone.")
        return _list(options)
    wanted = _by_checkout([os.path.expanduser(native(path_text(path))) for path in options.paths], options)
    with ExitStack() as stack:
        by_file = _undone(_opened(wanted, stack))
        if options.print:
            return _print(by_file)
    # No record stays locked while it waits for the files, since a call that has one needs its record to end.
    with ExitStack() as stack:
        owner = acting_agent(options.agent, options.table) or f"restore-{os.getpid()}"
        if not _lock(owner, [record.checkout.name_of(path) for record, path in by_file], options, stack):
            return 1
        files = {checkout: [path for record, path in by_file if record.checkout == checkout] for checkout in wanted}
        records = {record.checkout: record for record in _opened(files, stack)}  # This saves what will be replaced.
        by_file = {(records[record.checkout], path): losses for (record, path), losses in by_file.items()}
        if (written := _put_back(by_file, options)) is None:
            return 1
    with CallLocks(owner, owner, Options(options.agent, options.root, options.table)) as locks:
        locks.record_writes(owner, written)
    return 0


def _undone(opened: dict[Record, list[str]]) -> _ByFile:
    by_file: _ByFile = defaultdict(list)
    for record, paths in opened.items():
        for path in paths:
            if not (losses := last_losses(record, path)):
                raise ValueError(f"No undone work is saved for {excerpt(path)}. For a list, run: writeguard restore")
            for loss in losses:
                if loss not in by_file[record, loss.path]:
                    by_file[record, loss.path].append(loss)
    return by_file


def _list(options: Namespace) -> int:
    lines: list[str] = []
    root = str(required(find_root(options.root)).resolve())
    here = Checkout.around(root, root) or Checkout.of(root)
    with ExitStack() as stack:
        for record in _opened({p: [] for p in (here, *checkouts_beside(here)) if os.path.isdir(p.folder)}, stack):
            losses = (loss for loss in record.losses if not loss.back_at)
            lines += (_line(x, x.path if record.checkout == here else record.checkout.name_of(x.path)) for x in losses)
    say(*lines or ["No undone work is saved."])
    return 0


def _line(loss: Loss, name: str) -> str:
    whose = ", ".join(dict.fromkeys(map(FileChange.who, loss.changes)))
    by = " or ".join(author.name for author in loss.by) or "the user"
    saved = "deleted" if loss.saved is None else f"saved as {loss.saved[:12]}"
    return f"{name}: work by {whose}, undone {duration(time.time() - loss.at)} ago by {by} ({saved})"


def _print(by_file: _ByFile) -> int:
    if len(by_file) > 1:
        raise ValueError(
            f"--print takes one file, and these have undone work: {listing([path for _, path in by_file])}."
        )
    [((record, path), [loss, *_])] = by_file.items()
    if loss.saved is None:
        raise ValueError(f"The work that was undone is the deletion of {excerpt(path)}, so there is nothing to print.")
    content = record.objects.read(loss.saved)
    if sys.stdout.isatty():
        say(*content.decode(errors="replace").expandtabs().splitlines())
    else:
        sys.stdout.buffer.write(content)
    return 0


def _lock(owner: str, names: list[str], options: Namespace, stack: ExitStack) -> bool:
    """Hold the files until the stack is closed, or say who is in the way."""
    for project, inside in by_project(map(lockable, names), options.root, options.table):
        guard = stack.enter_context(project.guard())
        denied = leases.wait_until_free(guard, owner, inside, time.monotonic() + _LONGEST_WAIT, only_if_brief=True)
        try:
            if denied is None and (wanted := leases.not_held_by(guard, owner, own_names(owner), inside)):
                stack.enter_context(guard.hold(owner, *wanted, note="restoring it", timeout=_LONGEST_WAIT))
        except LockConflict as refusal:
            denied = refusal.denied
        if denied is not None:
            say(f"{explained(denied, project.root)} Nothing was changed.")
            return False
    return True


def _put_back(by_file: _ByFile, options: Namespace) -> list[str] | None:
    """Return the files that it has written, or `None` if there was a conflict."""
    files: list[RestoredFile] = []
    lines, conflicts = [], []
    for (record, path), losses in by_file.items():
        whose = ", ".join(dict.fromkeys(change.who() for loss in losses for change in loss.changes))
        try:
            file = restored(record, losses, is_whole=options.saved)
        except MergeConflict:
            conflicts.append(f"{path} has since been changed in the same lines as the work by {whose}.")
            continue
        files += [] if file is None else [file]
        lines.append(
            f"{path} has the work by {whose} already." if file is None else f"Restored the work by {whose} in {path}."
        )
    if conflicts:
        say(*conflicts, "Nothing was changed. --print shows the saved file, and --saved puts it back whole.")
        return None
    replaced = {(record, path): record.files[path] for record, path in by_file if path in record.files}
    put_back(files)
    for record in {record for record, _ in by_file}:
        look(record, [path for known, path in by_file if known is record])
        for path in (path for known, path in replaced if known is record and options.saved):
            list_replaced(record, path, replaced[record, path], by_file[record, path][0])
        record.save()
    say(*lines)
    return [file.name for file in files]


def disown(options: Namespace) -> int:
    with ExitStack() as stack:
        opened = _opened(_by_checkout(Typed(warn).names(options.paths), options), stack)
        found = [(record, sorted({*_uncommitted(record, paths)})) for record, paths in opened.items()]
        for record, paths in found:
            if busy := list(_in_progress(record, paths)):
                say(f"This work is still in progress, so no agent can disown it: {listing(busy)}. Nothing was changed.")
                return 1
        for record, paths in found:
            for path in paths:
                at, name = time.time(), record.checkout.name_of(path)
                record.disowned[path] = at, content_on_disk(record, name) if path in record.files else None
            record.save()
    names = [path for _, paths in found for path in paths]
    say(f"An agent may now discard what is in {listing(names)}." if names else "There is no uncommitted work there.")
    return 0


def _uncommitted(record: Record, paths: list[str]) -> Iterator[str]:
    """Yield the uncommitted files under these paths, and the ignored ones as `git clean` would name them."""
    yield from (known for known in record.files if any(covers(path, known) for path in paths))
    with suppress(StateError):  # A project needs no git.
        listed = "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory", "--"
        names = Repository.around(record.checkout.root).names(*listed, *(f":(literal){path}" for path in paths))
        yield from filter(None, (record.checkout.path_of(os.path.normpath(name)) for name in names))


def _in_progress(record: Record, paths: list[str]) -> Iterator[str]:
    """Yield the files that the asking agent may not disown, since their authors are working. The user may disown any.

    A subagent's command looks like its parent's, so the running calls tell who is asking.
    """
    if (session := session_around()) is None:
        return
    askers = {call.author for call in record.calls if call.agent == session.key and not call.is_an_edit}
    askers = askers or {Author.of(session.kind, session.id or session.key, "", session.name)}
    for path in record.files.keys() & paths:
        authors = {author for c in record.files[path].changes if c.basis != "guess" for author in c.authors}
        if busy := {a.name for a in authors for asker in askers if a.is_other_to(asker) and is_working(a, asker)}:
            yield f"{path} (by {', '.join(sorted(busy))})"


def _by_checkout(names: Sequence[str], options: Namespace) -> dict[Checkout, list[str]]:
    paths: dict[Checkout, list[str]] = defaultdict(list)
    for typed in names:
        if not typed:
            raise ValueError("A path is empty. Write '.' for this folder.")
        folder, last = os.path.split(os.path.abspath(typed))
        name = os.path.join(real_name(folder), last) if os.path.islink(typed) else real_name(typed)
        checkout = _checkout_of(name, options)
        if checkout is None or (path := checkout.path_of(name)) is None:
            raise ValueError(f"{excerpt(typed)} is in no git work tree. Name the project's folder with --root.")
        paths[checkout].append(path)
    return paths


def _opened(paths: dict[Checkout, list[str]], stack: ExitStack) -> dict[Record, list[str]]:
    """Lock the records, and bring them up to date."""
    opened = {stack.enter_context(Record.locked(checkout)): paths[checkout] for checkout in sorted(paths)}
    for record, named in opened.items():
        warn(*look(record, named))
        record.save()
    return opened


def _checkout_of(name: str, options: Namespace) -> Checkout | None:
    """Return a file's checkout. A work tree that has been removed is found through the working folder's repository."""
    root = None if (explicit := explicit_root(options.root)) is None else str(explicit.resolve())
    checkout = Checkout.around(
        name if os.path.isdir(name) and not os.path.islink(name) else os.path.dirname(name), root
    )
    here = Checkout.around(real_name(os.curdir), root)
    others = [] if here is None else [other for other in checkouts_beside(here) if other.path_of(name) is not None]
    return max([*others, *filter(None, [checkout])], key=lambda checkout: len(checkout.root), default=None)
