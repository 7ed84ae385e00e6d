"""Finding git's folders, and asking git. Finding reads the files that git documents, since starting it is slow."""

import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from .._values.errors import StateError


def work_tree_around(folder: Path) -> Path | None:
    """The top of the work tree that `folder` lies in, or for a submodule, of its outermost superproject."""
    tops = [top for top in (folder, *folder.parents) if own_folder(top) is not None or is_cut_off(top)]
    if not tops:
        return _stated_work_tree_around(folder)
    if is_cut_off(tops[0]):
        return tops[0]
    while len(tops) > 1 and git(tops[0], "rev-parse", "--show-superproject-working-tree", as_a_hook=False):
        del tops[0]
    return tops[0]


def _stated_work_tree_around(folder: Path) -> Path | None:
    """One with no `.git`, which `GIT_DIR` or `core.worktree` makes the working folder's."""
    with suppress(StateError, FileNotFoundError):
        here = Path.cwd()
        if os.environ.get("GIT_DIR") or own_folder(here) is not None:
            top = Repository.being_committed_to().top
            return top if folder.is_relative_to(top) else None
    return None


def own_folder(top: Path) -> Path | None:
    """Git's folder for one work tree, if `top` is the top of one."""
    folder = top / ".git"
    if os.path.isfile(folder):
        folder = top / _first_line(folder).removeprefix("gitdir: ")
    return folder.resolve() if os.path.lexists(folder / "HEAD") else None


def common_folder(top: Path) -> Path | None:
    """What all work trees of a repository share, if `top` is the top of one."""
    if (folder := own_folder(top)) is not None and os.path.isfile(folder / "commondir"):
        return (folder / _first_line(folder / "commondir")).resolve()
    return folder


def has_other_work_trees(top: Path) -> bool:
    return (common := common_folder(top)) is not None and os.path.isdir(common / "worktrees")


def work_trees(top: Path) -> list[Path]:
    lines = os.fsdecode(git(top, "worktree", "list", "--porcelain", as_a_hook=False)).split("\n")
    return [Path(line.removeprefix("worktree ")) for line in lines if line.startswith("worktree ")]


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
    # A question may be asked before the user has allowed the command that it is about, so it starts and locks nothing.
    command = ["git", "--no-optional-locks", "-c", "core.fsmonitor=false", "-c", "diff.relative=false", *arguments]
    try:
        result = subprocess.run(command, cwd=folder, env=environment, capture_output=True)
    except OSError as error:
        raise StateError(f"Can't run git in {folder}: {error.strerror}.") from error
    if result.returncode:
        raise StateError(f"git failed in {folder}: {_first_of(result.stderr)}")
    return result.stdout


class Repository(NamedTuple):
    """Git, asked in one folder of a work tree. The names that it returns are absolute."""

    folder: Path
    top: Path
    as_a_hook: bool

    @classmethod
    def around(cls, folder: Path) -> "Repository":
        return cls(folder, _top(folder, as_a_hook=False), as_a_hook=False)

    @classmethod
    def being_committed_to(cls) -> "Repository":
        """Where `GIT_DIR` is set, as in a linked work tree's hooks, git takes any folder for the top."""
        here, stated = Path.cwd(), os.environ.get("GIT_DIR")
        tops = (top for top in (here, *here.parents) if stated and _is_the_top_for(top, stated))
        folder = next(tops, here)
        return cls(folder, _top(folder, as_a_hook=True), as_a_hook=True)

    def names(self, *arguments: str) -> list[str]:
        output = git(self.folder, *arguments, as_a_hook=self.as_a_hook)
        # A name that isn't UTF-8 can't be locked, but the folders above it can, and those keep their spelling.
        return [os.path.join(self.top, name) for name in output.decode(errors="replace").split("\0")[:-1]]

    def commit(self, name: str, kind: str = "commit") -> str | None:
        with suppress(StateError):
            question = "rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{{kind}}}"
            return git(self.folder, *question, as_a_hook=self.as_a_hook).decode().strip()
        return None

    def differences(self, *between: str) -> list[str]:
        # Without rename detection, a rename is a deletion and an addition, so both of its ends are listed.
        return self.names("diff", "--name-only", "-z", "--no-renames", "--ignore-submodules=none", *between, "--")

    def staged(self) -> list[str]:
        """What a commit would change. A merge doesn't change what it only carries over from the other branch."""
        names = self.differences("--cached")
        if (merged := self.commit("MERGE_HEAD")) is not None:
            for other in filter(None, (merged, self.commit("AUTO_MERGE", "tree"))):
                names = sorted({*names} & {*self.differences("--cached", other)})
        return names


def _is_the_top_for(top: Path, git_folder: str) -> bool:
    """A work tree with no `.git` is known by the folder of its table."""
    own = own_folder(top)
    return os.path.isdir(top / ".writeguard") if own is None else own == (top / git_folder).resolve()


def _top(folder: Path, as_a_hook: bool) -> Path:
    return Path(os.fsdecode(git(folder, "rev-parse", "--show-toplevel", as_a_hook=as_a_hook)).removesuffix("\n"))


def _first_line(file: Path) -> str:
    return _first_of(file.read_bytes())


def _first_of(lines: bytes) -> str:
    return os.fsdecode(lines).partition("\n")[0].rstrip("\r")
