"""A checkout's uncommitted and undone work, for someone who only looks. Nothing here locks or writes."""

import os
from contextlib import suppress
from typing import BinaryIO, NamedTuple

from .checkouts import Checkout
from .objects import Objects, id_of
from .record import File, Loss, Record
from .restore import last_of
from .watch import look


class Overview(NamedTuple):
    checkout: Checkout
    files: dict[str, File]  # These are the uncommitted ones, by path.
    losses: dict[str, list[Loss]]  # By path, this has what `restore` would bring back.
    # No hook has looked since this time. A change with a later time was made at some unknown point after it.
    known_until: float


def overview_of(root: str) -> Overview | None:
    """Return `None` if no hook has run in this checkout, since then nothing is known of its authors."""
    checkout = Checkout.around(root, root) or Checkout.of(root)
    if not os.path.isdir(checkout.folder):
        return None
    record = _Trial(checkout)
    known_until, is_current = record.looked_at, False
    with suppress(FileNotFoundError):  # A hook has just deleted an old copy.
        look(record)
        is_current = True
    # If a hook has looked meanwhile, the changes of its call would pass for the user's here. Its record is current.
    if (latest := _Trial(checkout)).looked_at != known_until or not is_current:
        record, known_until = latest, latest.looked_at
    by_path: dict[str, list[Loss]] = {}
    for loss in record.losses:
        by_path.setdefault(loss.path, []).append(loss)
    waiting = {path: [loss for loss in last_of(losses) if not loss.back_at] for path, losses in by_path.items()}
    files = {path: file for path, file in record.files.items() if file.status is not None or file.changes}
    return Overview(checkout, files, {path: losses for path, losses in waiting.items() if losses}, known_until)


class _Trial(Record):
    """A record that a look changes only in memory."""

    def __init__(self, checkout: Checkout) -> None:
        super().__init__(checkout)
        self.objects = _ObjectsInMemory(self.objects.folder)

    def mark_as_inner(self, top: str) -> None:
        pass


class _ObjectsInMemory(Objects):
    """Reads the saved objects, and keeps new ones in memory."""

    def __init__(self, folder: str) -> None:
        super().__init__(folder)
        self._new: dict[str, bytes] = {}

    def size(self, id: str) -> int:
        return len(self._new[id]) if id in self._new else super().size(id)

    def read(self, id: str) -> bytes:
        return self._new[id] if id in self._new else super().read(id)

    def _write(self, source: BinaryIO, size: int) -> str:
        content = source.read(size)
        self._new[id := id_of(content)] = content
        return id
