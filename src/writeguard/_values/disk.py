"""What `FilePaths` asks of a disk. Nothing here writes."""

import os
import sys
from pathlib import Path

_CASE_SENSITIVE_SYSTEMS = {"btrfs", "ext2", "ext3", "ext4", "f2fs", "overlay", "tmpfs", "xfs", "zfs"}


def names_in(folder: str | Path) -> list[str]:
    """Return `[]` if the folder can't be listed. That is safe: names are then taken as typed, and still folded."""
    try:
        return os.listdir(folder)
    except OSError:
        return []


def ignores_case(root: Path) -> bool:
    """Return whether the root's disk ignores letter case, by looking up a name that exists in the other case."""
    for folder in (root, *root.parents):
        names = set(names_in(folder))
        for name in names:
            if name.isascii() and name.swapcase() != name and os.path.lexists(folder / name):
                return name.swapcase() not in names and os.path.lexists(folder / name.swapcase())
        if folder.name and os.path.ismount(folder):
            # The disk is empty, so this is a guess. Ignoring case is the safe one, but if that is wrong, the style
            # changes once the disk has files.
            return _file_system_at(folder) not in _CASE_SENSITIVE_SYSTEMS
    return sys.platform in ("win32", "darwin")


def _file_system_at(mount_point: Path) -> str | None:
    """Return the type of the file system that is mounted here. Only Linux tells."""
    try:
        mounts = [line.split() for line in Path("/proc/self/mounts").read_bytes().splitlines()]
    except OSError:
        return None
    kinds = {place: kind.decode() for _, place, kind, *_ in mounts}
    return kinds.get(os.fsencode(mount_point).replace(b" ", rb"\040"))
