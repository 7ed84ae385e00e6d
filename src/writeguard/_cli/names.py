"""From the paths that a person types to a project, and to literal names in it."""

import glob
import os
import re
from argparse import Namespace
from collections.abc import Callable, Sequence
from itertools import islice
from pathlib import Path

from .. import FilePaths, InvalidPath, LimitExceeded
from .._project.git import work_tree_around
from .._project.project import Project, find_root, required, stated_root
from .._values.arguments import MAX_PATHS, places
from .._values.file_paths import OUTSIDE, LiteralName
from .._values.styles import path_text
from .._values.text import counted, excerpt, listing
from .output import warn


class Typed:
    """Names as a shell would take them in `folder`. `remark` is told what each pattern stood for."""

    def __init__(self, remark: Callable[[str], object], folder: str = os.curdir) -> None:
        self._remark = remark
        self._folder = folder

    def names(self, texts: Sequence[str]) -> list[LiteralName]:
        names = list(islice((name for text in texts for name in self._expand(text)), MAX_PATHS + 1))
        if len(names) > MAX_PATHS:
            raise LimitExceeded("paths_per_call", MAX_PATHS)
        return list(map(LiteralName, names))

    def _expand(self, text: str) -> list[str]:
        if not path_text(text):
            raise InvalidPath(text, "is empty. Write '.' for this folder.")
        folder, rest = os.path.abspath(self._folder), text
        first = re.split(r"[/\\]", text)[0]
        if not os.path.lexists(os.path.join(folder, first)):
            if first == "~":
                folder, rest = os.path.expanduser("~"), text[2:].lstrip("/")
            elif re.fullmatch(r"(?i)file:.*|[a-z]:", first) and os.name != "nt":
                raise InvalidPath(text, "is a URL or a Windows path. Write the file's path on this machine.")
        wild = re.match(r".*[*?][^/]*", rest, re.DOTALL)
        if wild is None or os.path.lexists(os.path.join(folder, wild[0])):
            return [os.path.join(folder, rest)]
        # Brackets stay plain, as in app/[id]/*.tsx. A folder stands for all beneath it, so nothing there is listed.
        pattern = re.sub(r"(^|/)\*\*/*$", r"\1.", rest).replace("[", "[[]")
        matches = sorted(islice(glob.iglob(pattern, root_dir=folder, recursive=True), MAX_PATHS + 1))
        if not matches:
            raise InvalidPath(text, "is a pattern, and no file matches it. Name the file, or its folder.")
        self._remark(
            f"{excerpt(text)} is a pattern. It stands for what it matches now: {counted(len(matches), 'path')}."
        )
        return [os.path.join(folder, match) for match in matches]


def wanted(options: Namespace) -> tuple[Project, list[LiteralName], list[LiteralName]]:
    """What a command is to write and to read. A bad path is found here, before any table is made."""
    paths, reads = Typed(warn).names(options.paths), Typed(warn).names(options.read)
    if not (paths or reads):
        raise ValueError(f"{options.name} needs at least one PATH. Write '.' for this folder.")
    project = project_for(options, paths + reads)
    places(project.style, tuple(paths), reads)
    return project, paths, reads


def project_for(options: Namespace, names: Sequence[str] = ()) -> Project:
    """The project that these files lie in, or without any, the working folder's."""
    root = stated_root(options.root) if names else required(find_root(options.root))
    if root is None:
        # Files of one folder lie in one work tree.
        by_folder = {name if _is_real_folder(name) else os.path.dirname(name): name for name in names}
        roots = {required(work_tree_of(name), excerpt(name)) for name in by_folder.values()}
        if len(roots) > 1:
            raise ValueError(f"The paths lie in several work trees: {listing(sorted(map(str, roots)))}. Ask in each.")
        [root] = roots
    return Project.at(root, options.table)


def work_tree_of(name: str) -> Path | None:
    """Where the file lies; else where its name does, if a link leads out; else where a link from outside leads."""
    folder = name if _is_real_folder(name) else os.path.dirname(name.rstrip("/"))
    candidates = dict.fromkeys((os.path.realpath(folder), os.path.abspath(folder), os.path.realpath(name)))
    return next(filter(None, (work_tree_around(Path(candidate)) for candidate in candidates)), None)


def is_in(style: FilePaths, name: LiteralName) -> bool:
    """A name that is bad for another reason counts as inside, so that using it says why."""
    try:
        style.normalize(name)
    except InvalidPath as error:
        return not error.reason.startswith(OUTSIDE)
    return True


def _is_real_folder(name: str) -> bool:
    return os.path.isdir(name) and not os.path.islink(name.rstrip("/"))
