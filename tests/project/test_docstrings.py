"""`help()` is enough to use each public function: it names every argument, and its example runs."""

import ast
import asyncio
import importlib
import inspect
import sys
import textwrap

import pytest
from fastapi import FastAPI

from writeguard import WriteGuard

MODULES = [
    importlib.import_module(f"writeguard{m}") for m in ("", ".patches", ".state", ".inspector", ".testing", ".otel")
]
NAMES = {name: getattr(module, name) for module in MODULES for name in module.__all__}
MADE_BY_USERS = (
    "WriteGuard LockTable PathStyle SlashPaths JsonPointers FilePaths StateFile SharedTable Inspector Sandbox"
)
WITH_METHODS = "WriteGuard Connection LockTable LockRegistry Snapshot ManualClock Sandbox"

DOCUMENTED = {name: value for name, value in NAMES.items() if inspect.isfunction(value)}
DOCUMENTED |= {name: NAMES[name] for name in (*MADE_BY_USERS.split(), "ManualClock")}
DOCUMENTED |= {
    f"{owner}.{name}": method
    for owner in WITH_METHODS.split()
    for name, method in inspect.getmembers(NAMES[owner], callable)
    if not name.startswith("_")
}


@pytest.mark.parametrize("name", DOCUMENTED)
@pytest.mark.posix
def test_it_names_every_argument_and_its_example_runs(name, tmp_path, monkeypatch):
    text, _, example = inspect.getdoc(DOCUMENTED[name]).partition("\nExample:\n")
    arguments = inspect.signature(DOCUMENTED[name]).parameters.keys() - {"self"}
    assert [argument for argument in arguments if f"{argument}:" not in text and f"`{argument}`" not in text] == []
    assert example
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("WRITEGUARD_ROOT", str(tmp_path))
    code = compile(textwrap.dedent(example), name, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    if coroutine := eval(code, NAMES | {"guard": WriteGuard(), "sys": sys, "FastAPI": FastAPI}):
        asyncio.run(coroutine)
