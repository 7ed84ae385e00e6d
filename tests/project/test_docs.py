"""The manual's examples run and print what it says, its links lead somewhere, and its reference is whole."""

import doctest
import importlib
import inspect
import re
import sys

import pytest

import writeguard

from ..support.checkout import Checkout
from ..support.common import PROJECT
from ..support.manual import PAGES, blocks


def assert_prints(output, expected):
    assert doctest.OutputChecker().check_output(expected, output, doctest.ELLIPSIS), output


def headings(doc):
    return doc.read_text(encoding="utf-8").lower().replace("`", "")


@pytest.fixture
def checkout(sandbox, tmp_path):
    checkout = Checkout.create(sandbox, tmp_path / "project", "src/api/app.py", "src/db.py")
    (checkout.root / "Makefile").write_text("generate:\n\t@echo generated\n")
    return checkout


@pytest.mark.parametrize("doc", [p for p in PAGES if blocks(p, "(?:python|console)")], ids=lambda doc: doc.name)
@pytest.mark.posix
def test_the_examples_on_a_page_run_in_order(doc, checkout, tmp_path):
    code = ""
    for block in blocks(doc, "python"):
        if file := re.match(r"# (\w+\.py)\n", block):  # which `tests/recipes` runs, if nothing here imports it
            (checkout.root / file[1]).write_text(block, encoding="utf-8")
        else:
            code += block
    checkout.variables["DATABASE_URL"] = str(tmp_path / "live.db")
    (checkout.root / "page.py").write_text(code, encoding="utf-8")
    if tests := code.count("def test_"):
        result = checkout.run(sys.executable, "-m", "pytest", "page.py", f"--basetemp={tmp_path / 'temp'}")
        assert f"{tests} passed" in result.stdout, result.stdout
        return
    result = checkout.run(sys.executable, "-W", "error", "page.py")
    assert result.stderr == ""
    assert_prints(result.stdout, "".join(blocks(doc, "text")))
    for command, output in re.findall(r"^\$ (.*)\n([^$]*)", "".join(blocks(doc, "console")), re.MULTILINE):
        assert_prints(checkout.run("sh", "-c", f"exec 2>&1; {command}").stdout, output)


@pytest.mark.parametrize("doc", PAGES, ids=lambda doc: doc.name)
def test_links_and_commands_name_what_exists(doc):
    for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", doc.read_text(encoding="utf-8")):
        assert (file := doc.parent / (target or doc.name)).exists()
        assert not anchor or f"# {anchor.replace('-', ' ')}\n" in headings(file)
    assert all((PROJECT / script).exists() for script in re.findall(r"\S+\.py", "".join(blocks(doc, "sh"))))


def test_no_table_of_figures_is_empty():
    assert [doc.name for doc in PAGES if re.search(r"-->\s*<!-- /", doc.read_text(encoding="utf-8"))] == []


def test_the_reference_has_every_public_name_and_its_real_arguments():
    reference = (PROJECT / "docs/api.md").read_text(encoding="utf-8")
    documented = set(re.findall(r"`(\w+)", reference))
    for module in ("", ".patches", ".state", ".inspector", ".testing", ".otel"):
        assert {*importlib.import_module(f"writeguard{module}").__all__} - documented == set()
    constructor = inspect.signature(writeguard.WriteGuard).parameters
    assert all(f"{name}={constructor[name].default!r}," in reference for name in ("style", "deadlock_after"))
    for owner in (writeguard.WriteGuard, writeguard.LockRegistry):
        for name, function in inspect.getmembers(owner, inspect.isfunction):
            bare = [
                p.replace(annotation=p.empty)
                for p in inspect.signature(function).parameters.values()
                if p.name != "self"
            ]
            assert name.startswith("_") or f"`{name}{inspect.Signature(bare)}`".replace("'", '"') in reference
