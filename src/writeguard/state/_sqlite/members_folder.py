"""The folder beside a shared SQLite file, through which its members take turns, count as alive and wake each other."""

import os
import shutil
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from ..._platform import IS_WINDOWS, clocks
from ..._platform.liveness import Liveness
from ..._values.errors import StateError
from .access import Access
from .files import file_id, sidecar

WAKE, CHECK_THE_FILE = b"\0", b"!"
_ON_WINDOWS = "windows"  # This file is there if the folder was made on Windows.
_SYSTEM = "system"  # This file has the name of the system, and a random word that `renew` changes.


class MembersFolder:
    def __init__(self, database: Path) -> None:
        self.path = sidecar(database, "-members")
        self.liveness = Liveness(self.path)
        self._member = 0

    def open(self) -> None:
        Access.make_folder(self.path.parent)
        self.access = Access.in_folder(self.path.parent)
        if not self.path.exists():
            self._make()
        self.require_this_system()
        self.id = file_id(self.path)

    def require_this_system(self) -> None:
        """Refuse a folder that another system has made. Two systems don't see each other's locks.

        Each would take the other's members for dead. Windows and WSL can meet in one folder, and so can a Mac and its
        Linux containers.
        """
        if not self.path.exists():
            return
        if (is_windows := (self.path / _ON_WINDOWS).exists()) != IS_WINDOWS:
            where = "on Windows" if is_windows else "outside Windows"
        elif (system := self._read_system().partition(" ")[0]) not in ("", sys.platform):
            where = f"on {system!r:.20}, and this is {sys.platform!r}"
        else:
            return
        raise StateError(
            f"{self.path} was made {where}, and a table in a file serves one system. Delete that folder once nobody "
            "uses the table there, or share one on PostgreSQL.",
            str(self.path),
        )

    def close(self) -> None:
        """Close its descriptors and change nothing, so that a forked child can call this too."""
        self.liveness.forget()
        self.liveness.hide()

    def _make(self) -> None:
        """Make the folder under another name first, so that no other user finds it before they may use it."""
        draft = Path(tempfile.mkdtemp(dir=self.path.parent, prefix=f".{self.path.name[:100]}-"))
        for name in ("turn", _ON_WINDOWS) if IS_WINDOWS else ("turn",):
            (draft / name).touch(0o600)
            self.access.grant(draft / name)
        self.access.grant(draft)
        try:
            draft.rename(self.path)
        except OSError:
            shutil.rmtree(draft)
            if not self.path.is_dir():
                raise

    # The rest is done in a turn.

    def identity(self) -> str:
        """Return words that change at `renew`, when the folder is restored or made anew, and at a boot."""
        if not self._read_system():
            self.renew()
        status = (self.path / _SYSTEM).stat()
        return f"{self._read_system()} {status.st_ctime_ns} {clocks.boot()}"

    def renew(self) -> None:
        (draft := self.path / f"{_SYSTEM}-new").touch(0o600)
        draft.write_text(f"{sys.platform} {os.urandom(4).hex()}", encoding="ascii")
        self.access.grant(draft)
        draft.replace(self.path / _SYSTEM)

    def _read_system(self) -> str:
        with suppress(FileNotFoundError):
            return (self.path / _SYSTEM).read_text(encoding="ascii", errors="replace")
        return ""

    def enrol(self, member: int) -> None:
        self.resign()
        self._member = member
        self.liveness.remove(member)
        for name in self.liveness.show(member):
            self.access.grant(name)

    def resign(self) -> None:
        member, self._member = self._member, 0
        self.liveness.hide()
        if member:
            self.liveness.remove(member)

    def living(self) -> list[int]:
        """Return the members that are alive by the folder alone, and remove the files of the dead."""
        members = self.liveness.numbers()
        for member in self.liveness.dead(members):
            members.remove(member)
            self.liveness.remove(member)
        return sorted(members)
