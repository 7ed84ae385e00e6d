"""What `docs/architecture.md` says of the layers, with their order read from that page."""

import ast
import graphlib
import importlib.util
import re
import tomllib
from collections import Counter
from pathlib import Path

import pytest

import writeguard

from ..support.common import PROJECT, python

PACKAGE = Path(writeguard.__file__).parent
FILES = {
    ".".join(file.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): file
    for file in sorted(PACKAGE.rglob("*.py"))
}


def layers():
    page = (PROJECT / "docs/architecture.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| (`.*?) \|", page.split("## Layers")[1].split("##")[0], re.MULTILINE)
    found = {name: level for level, row in enumerate(reversed(rows)) for name in re.findall(r"`(\w+)`", row)}
    return found | {"__init__": found["_api"], "__main__": found["_cli"]}


LAYERS = layers()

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


def syntax(module):
    return ast.parse(FILES[module].read_text(encoding="utf-8"))


def imports(module):
    here = module if FILES[module].name == "__init__.py" else module.rpartition(".")[0]
    for node in ast.walk(syntax(module)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), here)
            yield from (f"{base}.{alias.name}" if f"{base}.{alias.name}" in FILES else base for alias in node.names)


def ours(modules):
    return {module for module in modules if module.split(".")[0] == "writeguard"}


def with_parents(module):
    parts = module.split(".")
    return {".".join(parts[:end]) for end in range(1, len(parts) + 1)}


@pytest.mark.parametrize("module", FILES)
def test_imports_point_down_and_each_layer_touches_only_what_it_may(module):
    own, imported = LAYERS[package(module)], set(imports(module))
    assert [other for other in ours(imported) if LAYERS[package(other)] > own] == []
    foreign = {other.split(".")[0] for other in imported - ours(imported)}
    if own == LAYERS["_values"]:
        assert foreign & WORLD == set()
    elif own == LAYERS["_engine"]:
        assert foreign <= PURE
        assert not re.search(r"\bopen\(", FILES[module].read_text(encoding="utf-8"))
    elif own == LAYERS["_runtime"]:
        assert foreign & {"sqlite3", "socket", "pathlib"} == set()
    elif own > LAYERS["_internal"]:
        private = ("writeguard._engine", "writeguard._runtime", "writeguard.state.")
        assert [other for other in imported if other.startswith(private)] == []


def test_no_imports_go_round_in_a_circle():
    def loaded_by(module):
        """Importing a module runs the `__init__` of each package above it, unless that one is running already."""
        named = ours(imports(module))
        return named | {parent for other in named for parent in with_parents(other)} - with_parents(module)

    graphlib.TopologicalSorter({module: loaded_by(module) for module in FILES}).prepare()
    between_packages = {}
    for module in FILES:
        between_packages.setdefault(package(module), set()).update(
            {*map(package, loaded_by(module))} - {package(module)}
        )
    graphlib.TopologicalSorter(between_packages).prepare()


def test_no_two_modules_or_classes_have_the_same_name():
    modules = [module.rpartition(".")[2].lstrip("_") for module in FILES]
    classes = [
        node.name.lstrip("_") for module in FILES for node in syntax(module).body if isinstance(node, ast.ClassDef)
    ]
    assert [name for name, count in Counter(modules + classes).items() if count > 1] == []


def test_the_engine_returns_its_refusals_and_raises_nothing():
    for name in ("driver", "manager", "lock_state", "scheduler", "queue", "deadlock", "index", "tree"):
        tree = syntax(f"writeguard._engine.{name}")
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


@pytest.mark.parametrize("name", ["member", "calls", "replica"])
def test_a_members_protocol_has_no_thread_socket_or_clock(name):
    imported = set(imports(f"writeguard.state._shared.{name}"))
    assert imported & {"time", "threading", "_thread", "os", "select", "socket", "sqlite3", "random"} == set()
    assert [other for other in imported if other.endswith((".shared_runner", ".threads", ".caller"))] == []


def test_only_one_module_changes_a_call_of_a_shared_table():
    def changes_a_call(file):
        nodes = ast.walk(ast.parse(file.read_text(encoding="utf-8")))
        stores = (node for node in nodes if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store))
        return any(ast.unparse(node.value) == "call" for node in stores)

    assert [file.name for file in (PACKAGE / "state").rglob("*.py") if changes_a_call(file)] == ["calls.py"]
