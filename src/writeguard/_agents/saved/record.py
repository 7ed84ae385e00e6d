"""What is known of one checkout's uncommitted work, and the folder that keeps it. `docs/formats.md` has the format."""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any, Literal, NamedTuple, TypeVar

from ..._platform import files
from ..activity import Author
from ..sessions import ProcessId
from .checkouts import Checkout, is_restorable, make_mark, make_store
from .objects import Objects, open_draft

T = TypeVar("T")

VERSION = 1

# A change is "named" if its call named the file, or if it is the user's. Otherwise its authors are only a "guess".
Basis = Literal["named", "redirection", "guess"]
Content = str | None  # This is the id of a saved object, or `None` where there is no file.


class FileChange(NamedTuple):
    authors: list[Author]  # The user's has none. If several calls were running, it has all who may have made it.
    basis: Basis
    before: Content
    after: Content
    at: float

    def is_own_to(self, author: Author) -> bool:
        return bool(self.authors) and not any(map(author.is_other_to, self.authors))

    def is_made_by(self, author: Author) -> bool:
        """Return whether just this author made it, and not its parent or a subagent."""
        return len(self.authors) == 1 and self.authors[0].is_same_as(author)

    def who(self) -> str:
        names = " or ".join(dict.fromkeys(author.name for author in self.authors))
        return names or ("an unknown author" if self.basis == "guess" else "the user")


class GitStatus(NamedTuple):
    """What `git status` says of a file. The ids are git's own."""

    letters: str  # The first is for the index and the second for the work tree, as in `.M`, `UU` or `??`.
    head: str | None
    staged: str | None

    def has_own_index(self) -> bool:
        """Return whether the index differs both from the last commit and from the work tree."""
        return self.staged not in (None, self.head) and "." not in self.letters


class File(NamedTuple):
    """An uncommitted file as it was at the last look, or one that a running call names."""

    content: Content
    mode: int
    fingerprint: str | None  # This has its size and times. While they stay the same, it isn't read again.
    status: GitStatus | None  # It is `None` if the file is ignored, or is as committed.
    is_ignored: bool  # This is also true if it has a change that git has been told not to report.
    changes: list[FileChange]  # These are oldest first.
    staged: FileChange | None  # The index may have a version that was never seen in the work tree.


class Loss(NamedTuple):
    """Changes to one file that were undone, or moved into a stash."""

    path: str
    at: float
    event: str  # All that one call undid has the same event.
    by: list[Author]  # These had a call running. There are none if the user did it.
    changes: list[FileChange]
    saved: Content  # The file was this just before.
    mode: int
    left: Content  # The file was this just after.
    is_notable: bool  # This is false if an author has only taken back its own change.
    untold: list[Author]
    back_at: float  # This is when the work came back, or 0.


class Stash(NamedTuple):
    repository: str  # This is empty for the checkout's own, and else the path of an inner one with a slash after it.
    id: str
    made: FileChange  # This says who made it and when it was first seen. It has no contents.
    seen: dict[str, Content]  # `Record.stashed` had these then, and answers for them.


class NamedWrite(NamedTuple):
    """What a call has said that it will do to a file or folder."""

    action: str
    basis: Basis
    content: Content  # This is the id that the file will have, if that is known.
    quotes: list[str]


class ToolCall(NamedTuple):
    """A tool call that may write, and hasn't ended. Its paths start at the checkout's root."""

    id: str
    author: Author
    agent: str  # This is the key of its agent's `Session`.
    process: ProcessId | None
    began: float
    is_an_edit: bool
    writes: dict[str, NamedWrite]
    mentions: list[str]
    locked_in: list[str]  # These are the roots of the projects in which it has a lock.
    # For each file, this has the content before and after, or `None` if the call has brought in others' text.
    changed: dict[str, tuple[Content, Content] | None]
    is_abandoned: bool = False  # It is being ended without an event of its own.


def checkouts_beside(checkout: Checkout) -> list[Checkout]:
    """Return the other work trees of its repository that have a record, even those that have been removed since."""
    store = os.path.dirname(checkout.folder)
    folders = (os.path.join(store, name) for name in sorted(os.listdir(store))) if os.path.isdir(store) else ()
    roots = {folder: _read(os.path.join(folder, "files.json")).get("root") for folder in folders}
    return [Checkout(root, folder) for folder, root in roots.items() if root and folder != checkout.folder]


class Record:
    """What is known of one checkout. Each of its files is replaced whole, and after the objects that it names."""

    def __init__(self, checkout: Checkout) -> None:
        self.checkout = checkout
        self.objects = Objects(os.path.join(checkout.folder, "objects"))
        self._stored: dict[str, dict[str, Any]] = {}
        self._load("files.json", self._take_files)
        self._load("calls.json", self._take_calls)

    @classmethod
    @contextmanager
    def locked(cls, checkout: Checkout) -> Iterator["Record"]:
        if not os.path.isdir(store := os.path.dirname(checkout.folder)):
            make_store(checkout.root)
        has_a_link = any(map(os.path.islink, (store, checkout.folder, os.path.join(checkout.folder, "objects"))))
        if has_a_link or not files.is_private(os.stat(store)):
            raise PermissionError(f"{store} isn't a folder of yours alone, so no work can be saved there.")
        with files.locked_folder(checkout.folder):
            yield cls(checkout)

    @cached_property
    def losses(self) -> list[Loss]:
        """The undone work, oldest first. Most events need none of it, so it has a file of its own."""
        return self._load("undone.json", lambda fields: list(map(_loss, fields.get("losses", ()))))

    def not_yet_said(self, remarks: list[str]) -> list[str]:
        """Return the remarks that the user hasn't been told yet, and count them as told from now on."""
        new = [remark for remark in dict.fromkeys(remarks) if remark not in self.said]
        self.said += new
        return new

    def mark_as_inner(self, top: str) -> None:
        """Say that the repository at this folder belongs to this record."""
        make_mark(self.checkout.mark_of_inner(top))

    def save(self) -> None:
        # Losses go first. After a kill in between, the next look finds the same ones again.
        if "undone.json" in self._stored:
            for session in {author.session for loss in self.losses for author in loss.untold}:
                make_mark(self.checkout.mark_of_news(session))
            self._store("undone.json", {"losses": self.losses})
        kept = {"files": self.files, "stashed": self.stashed, "disowned": self.disowned, "said": self.said}
        self._store("files.json", {"root": self.checkout.root, **kept})
        self.unpruned += self.objects.bytes_written
        self.objects.bytes_written = 0
        passing = "calls", "looked_at", "inner", "merge", "skipped", "pruned_at", "unpruned"
        of_stashes = "stashes", "known_stashes", "stash_fingerprint", "conflicts"
        self._store("calls.json", {name: getattr(self, name) for name in (*passing, *of_stashes)})

    def _take_files(self, fields: dict[str, Any]) -> None:
        self.files: dict[str, File] = {path: _file(*file) for path, file in fields.get("files", {}).items()}
        self.stashed: list[Loss] = list(map(_loss, fields.get("stashed", ())))
        # For each path that was disowned, this has when that was and the content that it had.
        self.disowned: dict[str, tuple[float, Content]] = {p: (*d,) for p, d in fields.get("disowned", {}).items()}
        self.said: list[str] = fields.get("said", [])  # The user is told each of these once.

    def _take_calls(self, fields: dict[str, Any]) -> None:
        self.calls: list[ToolCall] = [_call(*call) for call in fields.get("calls", ())]
        self.looked_at: float = fields.get("looked_at", 0)
        self.inner: list[str] = fields.get("inner", [])  # These are the repositories inside the checkout.
        self.merge: str = fields.get("merge", "")  # This changes with each step of a merge or rebase.
        self.stashes: list[str] = fields.get("stashes", [])  # The `stashed` work was last looked for in these.
        self.known_stashes: list[Stash] = [_stash(*stash) for stash in fields.get("known_stashes", ())]
        self.stash_fingerprint: str = fields.get("stash_fingerprint", "")  # This changes with git's lists of them.
        # By path, these are the contents just before and just after a conflict began.
        self.conflicts: dict[str, tuple[Content, Content]] = {p: (*c,) for p, c in fields.get("conflicts", {}).items()}
        self.skipped: list[str] = fields.get("skipped", [])  # These untracked files and folders are too large.
        self.pruned_at: float = fields.get("pruned_at", 0)
        self.unpruned: int = fields.get("unpruned", 0)  # These bytes of objects have been written since then.

    def _load(self, name: str, take: Callable[[dict[str, Any]], T]) -> T:
        file = os.path.join(self.checkout.folder, name)
        self._stored[name] = _read(file)
        try:
            return take(self._stored[name])
        except (TypeError, ValueError, AttributeError) as error:
            raise _damaged(file) from error

    def _store(self, name: str, fields: dict[str, Any]) -> None:
        text = json.dumps({"version": VERSION, **fields}, separators=(",", ":")).encode()
        if text == self._stored[name].get("text"):
            return
        with open_draft(draft := os.path.join(self.checkout.folder, "draft")) as file:
            file.write(text)
            file.flush()
            if name != "calls.json":  # That one needn't survive a power cut, since no call does.
                os.fsync(file.fileno())
        files.despite_readers(os.replace, draft, os.path.join(self.checkout.folder, name))
        self._stored[name]["text"] = text


def _read(name: str) -> dict[str, Any]:
    """Return the file's fields, with its `text`, so that a file which hasn't changed needn't be written."""
    try:
        with open(name, "rb") as file:
            text = file.read()
    except (FileNotFoundError, NotADirectoryError):
        return {}
    if not text and name.endswith("calls.json"):
        return {}
    with suppress(ValueError, TypeError, KeyError):
        if (version := (fields := json.loads(text))["version"]) == VERSION:
            return {**fields, "text": text}
        if version > VERSION:
            raise OSError(f"{name} has format {version}, from a newer release. Upgrade writeguard.")
    raise _damaged(name)


def _damaged(name: str) -> ValueError:
    return ValueError(f"{name} is damaged. Move that file away to go on. The saved copies beside it are git objects.")


def _authors(fields: list[list[str]]) -> list[Author]:
    return list(map(Author._make, fields))


def _change(fields: list[Any]) -> FileChange:
    return FileChange(_authors(fields[0]), *fields[1:])


def _file(
    content: Content, mode: int, fingerprint: str, status: Any, is_ignored: bool, changes: Any, staged: Any
) -> File:
    changes = list(map(_change, changes))
    return File(
        content, mode, fingerprint, status and GitStatus(*status), is_ignored, changes, staged and _change(staged)
    )


def _loss(fields: list[Any]) -> Loss:
    loss = Loss(*fields)
    if not is_restorable(loss.path):  # A sandbox may write to the record.
        raise ValueError(loss.path)
    return loss._replace(by=_authors(fields[3]), changes=list(map(_change, fields[4])), untold=_authors(fields[9]))


def _stash(repository: str, id: str, made: list[Any], seen: dict[str, Content]) -> Stash:
    if not id.isalnum():  # A sandbox may write to the record, and git would take some texts for an option.
        raise ValueError(id)
    return Stash(repository, id, _change(made), seen)


def _call(id: str, author: Any, agent: str, process: Any, *rest: Any) -> ToolCall:
    call = ToolCall(id, Author(*author), agent, process and ProcessId(*process), *rest)
    return call._replace(writes={path: NamedWrite(*write) for path, write in rest[2].items()})
