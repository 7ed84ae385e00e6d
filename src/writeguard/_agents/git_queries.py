"""Asking git which files a commit, or another of its commands, is about."""

import os
from typing import NamedTuple

from .._git import as_folder, folder_of_the_commit, git, git_or_none


class Repository(NamedTuple):
    """Asks git in one folder of a work tree. The names that it returns are absolute."""

    folder: str
    top: str
    as_a_hook: bool

    @classmethod
    def around(cls, folder: str, as_a_hook: bool = False) -> "Repository":
        return cls(folder, as_folder(git(folder, "rev-parse", "--show-toplevel", as_a_hook=as_a_hook)), as_a_hook)

    @classmethod
    def being_committed_to(cls) -> "Repository":
        return cls.around(folder_of_the_commit(), as_a_hook=True)

    def names(self, *arguments: str) -> list[str]:
        output = git(self.folder, *arguments, as_a_hook=self.as_a_hook)
        return [os.path.join(self.top, name) for name in os.fsdecode(output).split("\0")[:-1]]

    def answer(self, *arguments: str) -> str | None:
        """Return git's output, or `None` if git fails."""
        output = git_or_none(self.folder, *arguments, as_a_hook=self.as_a_hook)
        return None if output is None else os.fsdecode(output).strip()

    def commit(self, name: str, kind: str = "commit") -> str | None:
        """Return the hash that a name stands for. Only a hash is safe to pass on, since a name may be an option."""
        return self.answer("rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{{kind}}}")

    def differences(self, *between: str) -> list[str]:
        # Without rename detection, a rename is a deletion and an addition, so both of its ends are listed.
        return self.names("diff", "--name-only", "-z", "--no-renames", "--ignore-submodules=dirty", *between, "--")

    def staged(self) -> list[str]:
        """Return the files that a commit would change. For a merge, those that it only carries over don't count."""
        names = self.differences("--cached")
        if (merged := self.commit("MERGE_HEAD")) is not None:
            for other in filter(None, (merged, self.commit("AUTO_MERGE", "tree"))):
                names = sorted({*names} & {*self.differences("--cached", other)})
        return names


def lockable(name: str) -> str:
    """Make a name that isn't UTF-8 fit for the guard. It can't be locked itself, but the folders above it can."""
    return os.fsencode(name).decode(errors="replace")
