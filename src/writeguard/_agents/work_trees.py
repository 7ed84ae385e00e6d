"""Saying that a refusal comes from another work tree. A lock's key, or a run's name, ends in its work tree's mark."""

import os
import re
from pathlib import Path

from .. import Denied
from .._checkout import has_other_work_trees, work_trees
from .sessions import digest


def mark_of(root: Path | str) -> str:
    return f"@{digest(str(root))[:8]}"


def explained(denied: Denied, root: Path) -> str:
    marks = [re.search(r"@[0-9a-f]{8}$", conflict.lock.key or conflict.lock.agent) for conflict in denied.conflicts]
    others = {mark[0] for mark in marks if mark} - {mark_of(root)}
    trees = work_trees(str(root)) if others and has_other_work_trees(str(root)) else []
    if named := [tree for tree in trees if mark_of(os.path.realpath(tree)) in others]:
        return f"{denied} That is in another work tree, {' and '.join(named)}, which shares its locks with this one."
    return str(denied)
