"""Who may use the files of a shared table."""

import os
import stat
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple


class Access(NamedTuple):
    """Files are private, unless their folder is one that a group can write to and others can't.

    What root makes in a user's folder is given to that user, who would otherwise be shut out.
    """

    group: int | None
    owner: tuple[int, int] | None

    @classmethod
    def in_folder(cls, folder: Path) -> "Access":
        status = folder.stat()
        group = status.st_gid if status.st_mode & (stat.S_IWGRP | stat.S_IWOTH) == stat.S_IWGRP else None
        return cls(group, (status.st_uid, status.st_gid) if status.st_uid and not os.geteuid() else None)

    @classmethod
    def make_folder(cls, path: Path) -> None:
        for folder in (*reversed(path.parents), path):
            if not folder.is_dir():
                folder.mkdir(0o700, exist_ok=True)
                cls.in_folder(folder.parent).grant(folder)

    def grant(self, path: Path | str) -> None:
        """Set the owner and mode of something that this process may have made. Another user's is right already."""
        self.hand_to_the_owner(path)
        if self.group is not None:
            with suppress(PermissionError):
                os.chown(path, -1, self.group)
                os.chmod(path, 0o2770 if os.path.isdir(path) else 0o660)

    def hand_to_the_owner(self, path: Path | str) -> None:
        if self.owner is None:
            return
        # A link is never followed, since the user could get another file of root's in that way.
        with suppress(PermissionError):
            made = os.lstat(path)
            if not made.st_uid and (stat.S_ISDIR(made.st_mode) or made.st_nlink == 1):
                os.lchown(path, *self.owner)
