"""From a command's paths to the project that they lie in."""

from argparse import Namespace
from collections.abc import Sequence

from .._agents.typed_paths import Typed
from .._internal import Project, find_root, folder_of, required, stated_root, work_tree_of
from .._values.arguments import places
from .._values.file_paths import LiteralName
from .._values.text import excerpt, listing
from .output import warn


def wanted(options: Namespace) -> tuple[Project, list[LiteralName], list[LiteralName]]:
    """Return a command's project, and what it is to write and to read.

    This refuses a bad path before any table is made.
    """
    paths, reads = Typed(warn).names(options.paths), Typed(warn).names(options.read)
    if not (paths or reads):
        raise ValueError(f"{options.name} needs at least one PATH. Write '.' for this folder.")
    project = project_for(options, paths + reads)
    places(project.style, tuple(paths), reads)
    return project, paths, reads


def project_for(options: Namespace, names: Sequence[str] = ()) -> Project:
    """Return the project that these files lie in, or without any, the working folder's."""
    root = stated_root(options.root) if names else required(find_root(options.root))
    if root is None:
        by_folder = {folder_of(name): name for name in names}
        roots = {required(work_tree_of(name), excerpt(name)) for name in by_folder.values()}
        if len(roots) > 1:
            raise ValueError(f"The paths lie in several work trees: {listing(sorted(map(str, roots)))}. Ask in each.")
        [root] = roots
    return Project.at(root, options.table)
