"""The manual's examples run and print what it says, its links lead somewhere, and its reference is whole."""

import doctest
import importlib
import inspect
import re
import shlex

import pytest

import writeguard

from ..support.common import PROJECT, python

PAGES = [PROJECT / "README.md", *sorted((PROJECT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


def assert_prints(result, expected):
    assert result.stderr == ""
    assert doctest.OutputChecker().check_output(expected, result.stdout, doctest.ELLIPSIS), result.stdout


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
def test_the_examples_on_a_page_run_in_order(page, sandbox, tmp_path):
    code = "\n".join(blocks(page, "python"))
    (tmp_path / "page.py").write_text(code, encoding="utf-8")
    if tests := code.count("def test_"):
        result = python(sandbox, "-m", "pytest", "page.py", f"--basetemp={tmp_path / 'temp'}", cwd=tmp_path)
        assert f"{tests} passed" in result.stdout, result.stdout
        return
    assert_prints(python(sandbox, "-W", "error", "page.py", cwd=tmp_path), "".join(blocks(page, "text")))
    for command, output in re.findall(r"^\$ (.*)\n([^$]*)", "".join(blocks(page, "console")), re.MULTILINE):
        assert_prints(python(sandbox, "-m", *shlex.split(command), cwd=tmp_path), output)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_commands_name_what_exists(page):
    for target, anchor in re.findall(r"\]\(([^)#]+)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        assert (page.parent / target).exists()
        assert not anchor or f"# {anchor.replace('-', ' ')}\n" in (page.parent / target).read_text("utf-8").lower()
    assert all((PROJECT / script).exists() for script in re.findall(r"\S+\.py", "".join(blocks(page, "sh"))))


def test_the_reference_has_every_public_name_and_its_real_arguments():
    reference = (PROJECT / "docs/api.md").read_text(encoding="utf-8")
    for module in ("", ".patches", ".state", ".inspector", ".testing"):
        assert [
            name for name in importlib.import_module(f"writeguard{module}").__all__ if f"`{name}" not in reference
        ] == []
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
