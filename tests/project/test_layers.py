import ast
import importlib.util
import re
import tomllib
from pathlib import Path

import pytest

import writeguard

from ..support.common import PROJECT, python

PACKAGE = Path(writeguard.__file__).parent
LAYERS = {"_values": 1, "patches": 1, "_rules": 2, "_authority": 3, "__init__": 3, "state": 4}
LAYERS |= dict.fromkeys(("_cli", "__main__", "inspector", "testing"), 5)
PURE = {"bisect", "collections", "heapq", "itertools", "math", "msgspec", "operator", "typing", "writeguard"}


def layer(module):
    return LAYERS[[*module.split("."), "__init__"][1]]


def imports(file):
    package = ".".join(file.relative_to(PACKAGE.parent).parts[:-1])
    for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield importlib.util.resolve_name("." * node.level + (node.module or ""), package)


@pytest.mark.parametrize("file", sorted(PACKAGE.rglob("*.py")), ids=lambda file: file.relative_to(PACKAGE).as_posix())
def test_imports_point_down_and_the_rules_are_pure(file):
    own = layer(".".join(file.relative_to(PACKAGE.parent).with_suffix("").parts))
    for module in imports(file):
        if module.split(".")[0] == "writeguard":
            assert layer(module) <= own, module
            assert own < 5 or "_authority" not in module, "the edges use a guard only through its public calls"
        assert own != 2 or module.split(".")[0] in PURE, module
        assert own != 1 or module not in ("time", "threading", "anyio", "asyncio", "sqlite3"), module
    assert own != 2 or not re.search(r"\bopen\(", file.read_text(encoding="utf-8"))


def test_a_plain_guard_loads_no_loop_or_database_and_touches_no_file(sandbox):
    code = """
import sys, writeguard, writeguard.patches
opened = []
sys.addaudithook(lambda event, args: event.startswith(("open", "os.", "sqlite")) and opened.append(args))
with writeguard.WriteGuard() as guard, guard.exclusive("/a"):
    str(guard.snapshot())
print(opened, sorted({"anyio", "asyncio", "trio", "sqlite3", "pytest", "writeguard.state"} & sys.modules.keys()))
"""
    assert python(sandbox, "-c", code).stdout == "[] []\n"


def test_there_are_three_required_dependencies():
    project = tomllib.loads((PROJECT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    assert [re.match(r"\w+", name)[0] for name in project["dependencies"]] == ["anyio", "msgspec", "sortedcontainers"]


@pytest.mark.parametrize("file", sorted((PROJECT / "tests/api").glob("*.py")), ids=lambda file: file.name)
def test_the_tests_of_the_public_api_use_nothing_private(file):
    helpers = [
        PROJECT / f"tests/{name}.py" for name in ("conftest", "support/callers", "support/common", "support/model")
    ]
    for source in (path.read_text(encoding="utf-8") for path in (file, *helpers)):
        assert re.findall(r"(?<!\bself)\._(?!_)\w+|\bconsistency\b", source) == []
