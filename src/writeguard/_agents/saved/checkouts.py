"""A checkout, and where its saved work is kept."""

import os
from contextlib import suppress
from typing import NamedTuple

from ..._git import common_folder, data_folder, folders_up, own_folder, work_tree_around
from ..._platform import files
from ..sessions import digest


class Checkout(NamedTuple):
    """A work tree's root, and the folder of its record. That is in git's common folder, and outlasts a linked tree."""

    root: str
    folder: str

    @classmethod
    def of(cls, root: str) -> "Checkout":
        own = own_folder(root)
        tree = "main" if own is None or own == common_folder(root) else f"tree-{os.path.basename(own)}"
        return cls(root, os.path.join(store_of(root), tree))

    @classmethod
    def around(cls, folder: str, explicit_root: str | None) -> "Checkout | None":
        """Find the checkout around a folder. A nested repository belongs to the outer one, once a look has found it."""
        if (root := work_tree_around(folder)) is None:
            return cls.of(explicit_root) if explicit_root is not None and explicit_root in folders_up(folder) else None
        outer = (cls.of(top) for top in folders_up(os.path.dirname(root)) if own_folder(top) is not None)
        return next((checkout for checkout in outer if os.path.exists(checkout.mark_of_inner(root))), cls.of(root))

    def path_of(self, name: str) -> str | None:
        """Return the path from the root, with forward slashes, or `None` if the name is outside or in git's folder."""
        if name == self.root:
            return "."
        path = name.removeprefix(os.path.join(self.root, "")).replace(os.sep, "/")
        return path if name.startswith(os.path.join(self.root, "")) and ".git" not in path.split("/") else None

    def name_of(self, path: str) -> str:
        return os.path.join(self.root, path.replace("/", os.sep))

    def mark_of_inner(self, top: str) -> str:
        return os.path.join(self.folder, f"inner-{digest(os.path.relpath(top, self.root))}")

    def mark_of_news(self, session: str) -> str:
        """Return a file's name. While that is missing, the session has nothing to hear, and needn't open the record."""
        return os.path.join(self.folder, f"news-{session}")


def is_restorable(path: str) -> bool:
    """Return whether a path stays in the checkout and out of git's folders, on a disk that ignores case too."""
    return not {"..", ".git", ""} & {*path.replace(os.sep, "/").lower().split("/")}


def make_mark(name: str) -> None:
    with suppress(FileExistsError):
        open(name, "xb").close()


def store_of(root: str) -> str:
    return os.path.join(data_folder(root), files.per_user("saved"))


def make_store(root: str) -> None:
    if not os.path.isdir(store := store_of(root)):
        from pathlib import Path

        from ..._internal import Access

        Access.make_folder(Path(store).parent)  # A group may share that folder, for the table.
        os.makedirs(store, 0o700, exist_ok=True)
        with open(os.path.join(store, ".gitignore"), "w", encoding="ascii") as file:
            file.write("*\n")  # The project may get a repository later.
