"""The manual's code, as it stands there."""

import re
from types import ModuleType

from .common import PROJECT

PAGES = [PROJECT / "README.md", PROJECT / "CHANGELOG.md", *sorted((PROJECT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


def recipe(page, marker, *without):
    """The one block of Python that has this marker. Each of `without` is a text in it, and what to put there."""
    [code] = [block for block in blocks(PROJECT / "docs" / page, "python") if marker in block]
    for old, new in without:
        assert old in code
        code = code.replace(old, new)
    return code


def load(page, marker, *without):
    """Run that block, and return it as a module."""
    module = ModuleType("recipe")
    exec(recipe(page, marker, *without), vars(module))
    return module
