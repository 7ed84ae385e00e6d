import ast
import graphlib
import importlib.util
import re
import tomllib
from pathlib import Path

import pytest

import writeguard

from ..support.common import PROJECT, python

PACKAGE = Path(writeguard.__file__).parent
EDGES = ("_cli", "__main__", "inspector", "otel", "testing")
LAYERS = {
    "_platform": 0,
    "_values": 1,
    "_engine": 2,
    "_runtime": 3,
    "_api": 3,
    "__init__": 3,
    "patches": 3,
    "state": 4,
}
LAYERS |= {"_checkout": 1, "_internal": 5, "_agents": 6} | dict.fromkeys(EDGES, 7)
FILES = {
    ".".join(file.relative_to(PACKAGE.parent).with_suffix("").parts): file for file in sorted(PACKAGE.rglob("*.py"))
}

PURE = {
    "abc",
    "bisect",
    "collections",
    "heapq",
    "itertools",
    "math",
    "msgspec",
    "operator",
    "sortedcontainers",
    "sys",
    "typing",
}
WORLD = {"time", "threading", "anyio", "asyncio", "sqlite3", "socket", "logging"}


def package(module):
    return [*module.split("."), "__init__"][1]


def imports(module):
    for node in ast.walk(ast.parse(FILES[module].read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), module.rpartition(".")[0])
            yield from (f"{base}.{alias.name}" if f"{base}.{alias.name}" in FILES else base for alias in node.names)


def ours(modules):
    return {module for module in modules if module.split(".")[0] == "writeguard"}


@pytest.mark.parametrize("module", FILES)
def test_imports_point_down_and_each_layer_touches_only_what_it_may(module):
    own, imported = LAYERS[package(module)], set(imports(module))
    assert [other for other in ours(imported) if LAYERS[package(other)] > own] == []
    foreign = {other.split(".")[0] for other in imported - ours(imported)}
    if own == 1:
        assert foreign & WORLD == set()
    elif own == 2:
        assert foreign <= PURE
        assert not re.search(r"\bopen\(", FILES[module].read_text(encoding="utf-8"))
    elif own == 3:
        assert foreign & {"sqlite3", "socket", "pathlib"} == set()
    elif own >= 5:
        assert "_runtime" not in map(package, ours(imported)), "the edges use a guard only through its public calls"
    if package(module) == "_agents":
        assert [
            other for other in ours(imported) if other.startswith(("writeguard._engine", "writeguard.state."))
        ] == []


def test_no_imports_go_round_in_a_circle():
    graph = {module: ours(imports(module)) for module in FILES}
    assert set(graphlib.TopologicalSorter(graph).static_order()) >= FILES.keys()


def test_the_engine_returns_its_refusals_and_raises_nothing():
    for name in ("driver", "manager", "state", "scheduler", "queue", "deadlock", "index", "tree"):
        tree = ast.parse(FILES[f"writeguard._engine.{name}"].read_text(encoding="utf-8"))
        assert [node.lineno for node in ast.walk(tree) if isinstance(node, ast.Raise)] == [], name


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


def test_there_are_three_required_dependencies_and_psutil_where_there_is_no_proc():
    project = tomllib.loads((PROJECT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    names = [re.sub(r">=[\d.]+", "", name) for name in project["dependencies"]]
    assert names == ["anyio", "msgspec", "psutil; sys_platform != 'linux'", "sortedcontainers"]


@pytest.mark.parametrize("file", sorted((PROJECT / "tests/api").glob("*.py")), ids=lambda file: file.name)
def test_the_tests_of_the_public_api_use_nothing_private(file):
    helpers = [
        PROJECT / f"tests/{name}.py" for name in ("conftest", "support/callers", "support/common", "support/model")
    ]
    for source in (path.read_text(encoding="utf-8") for path in (file, *helpers)):
        assert re.findall(r"(?<!\bself)\._(?!_)\w+|\bconsistency\b", source) == []


@pytest.mark.parametrize("name", ["member", "calls", "follower", "replica"])
def test_a_members_protocol_has_no_thread_socket_or_clock(name):
    imported = set(imports(f"writeguard.state._shared.{name}"))
    assert imported & {"time", "threading", "_thread", "os", "select", "socket", "sqlite3", "random"} == set()
    assert [other for other in imported if other.endswith((".thread", ".threads", ".caller"))] == []


def test_only_one_module_changes_a_call_of_a_shared_table():
    def changes_a_call(file):
        nodes = ast.walk(ast.parse(file.read_text(encoding="utf-8")))
        stores = (node for node in nodes if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store))
        return any(ast.unparse(node.value) == "call" for node in stores)

    assert [file.name for file in (PACKAGE / "state").rglob("*.py") if changes_a_call(file)] == ["calls.py"]
