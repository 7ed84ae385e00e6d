"""Finding git's folders. It reads the files that git documents, since starting git would slow each hook down."""

import os
from pathlib import Path

from .._values.errors import StateError


def work_tree_around(folder: Path) -> Path | None:
    """The top of the work tree that `folder` lies in, or for a submodule, of its outermost superproject."""
    tops = [top for top in (folder, *folder.parents) if common_folder(top) is not None or is_cut_off(top)]
    if tops and is_cut_off(tops[0]):
        return tops[0]
    while len(tops) > 1 and git(tops[0], "rev-parse", "--show-superproject-working-tree", as_a_hook=False):
        del tops[0]
    return tops[0] if tops else None


def common_folder(top: Path) -> Path | None:
    """What all work trees of a repository share, if `top` is the top of one."""
    folder = top / ".git"
    if os.path.isfile(folder):
        folder = top / _first_line(folder).removeprefix("gitdir: ")
    if not os.path.lexists(folder / "HEAD"):
        return None
    if os.path.isfile(folder / "commondir"):
        folder /= _first_line(folder / "commondir")
    return folder.resolve()


def is_cut_off(top: Path) -> bool:
    """Whether it is the top of a work tree whose git folder can't be read, as in a container that lacks that."""
    entry = top / ".git"
    if os.path.isfile(entry):
        return _first_line(entry).startswith("gitdir: ") and common_folder(top) is None
    return os.path.isdir(entry) and not os.access(entry, os.X_OK)


def git(folder: Path, *arguments: str, as_a_hook: bool) -> bytes:
    """Git tells its hooks which repository and index they are about. That mustn't reach a question on another."""
    import subprocess

    told = () if as_a_hook else ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR")
    environment = {name: value for name, value in os.environ.items() if name not in told}
    try:
        result = subprocess.run(["git", *arguments], cwd=folder, env=environment, capture_output=True)
    except OSError as error:
        raise StateError(f"Can't run git in {folder}: {error.strerror}.") from error
    if result.returncode:
        raise StateError(f"git failed in {folder}: {_first_of(result.stderr)}")
    return result.stdout


def _first_line(file: Path) -> str:
    return _first_of(file.read_bytes())


def _first_of(lines: bytes) -> str:
    return os.fsdecode(lines).partition("\n")[0].rstrip("\r")
