"""The manual's examples run and print what it says, its links lead somewhere, and its reference is whole."""

import doctest
import importlib
import inspect
import json
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from subprocess import PIPE

import httpx
import pytest

import writeguard
from writeguard.state import read_state

from ..support.checkout import Checkout
from ..support.common import PATIENCE, PROJECT, running
from ..support.ports import free_port

PAGES = [PROJECT / "README.md", *sorted((PROJECT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


def assert_prints(output, expected):
    assert doctest.OutputChecker().check_output(expected, output, doctest.ELLIPSIS), output


@pytest.fixture
def checkout(sandbox, tmp_path):
    checkout = Checkout.create(sandbox, tmp_path / "project", "src/api/app.py", "src/db.py")
    (checkout.root / "Makefile").write_text("generate:\n\t@echo generated\n")
    return checkout


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "(?:python|console)")], ids=lambda page: page.name)
@pytest.mark.posix
def test_the_examples_on_a_page_run_in_order(page, checkout, tmp_path):
    code = "\n".join(blocks(page, "python"))
    (checkout.root / "page.py").write_text(code, encoding="utf-8")
    if tests := code.count("def test_"):
        result = checkout.run(sys.executable, "-m", "pytest", "page.py", f"--basetemp={tmp_path / 'temp'}")
        assert f"{tests} passed" in result.stdout, result.stdout
        return
    result = checkout.run(sys.executable, "-W", "error", "page.py")
    assert result.stderr == ""
    assert_prints(result.stdout, "".join(blocks(page, "text")))
    for command, output in re.findall(r"^\$ (.*)\n([^$]*)", "".join(blocks(page, "console")), re.MULTILINE):
        assert_prints(checkout.run("sh", "-c", f"exec 2>&1; {command}").stdout, output)


@pytest.mark.posix
def test_the_settings_to_paste_for_a_coding_agent_work(checkout):
    hooks, servers = map(json.loads, blocks(PROJECT / "docs/agents.md", "json"))
    before, at_the_end = (hooks["hooks"][event][0]["hooks"][0]["command"] for event in ("PreToolUse", "SessionEnd"))
    call = json.dumps({"session_id": "s", "cwd": str(checkout.root), "tool_input": {"file_path": "src/db.py"}})
    checkout.run("sh", "-c", before, input=call, agent="alice")
    assert checkout.held() == [("alice", "src/db.py")]
    checkout.run("sh", "-c", at_the_end, input=call, agent="alice")
    assert checkout.held() == []
    server = servers["mcpServers"]["writeguard"]
    assert checkout.run(server["command"], *server["args"], input="", agent="alice").returncode == 0


@pytest.mark.posix
def test_the_recipe_for_fastapi_works_with_several_workers(sandbox, tmp_path):
    (tmp_path / "app.py").write_text(blocks(PROJECT / "docs/recipes.md", "python")[0])
    command = "-m", "uvicorn", "app:app", "--workers=3", "--no-access-log", f"--port={(port := free_port())}"

    def ask(method, path, agent, **options):
        url = f"http://127.0.0.1:{port}{path}"
        return httpx.request(method, url, params={"agent": agent}, trust_env=False, timeout=PATIENCE, **options)

    with running(sandbox, *command, cwd=tmp_path, stderr=PIPE, text=True) as server, ThreadPoolExecutor(12) as pool:
        try:
            for _ in range(3):
                assert any("Application startup complete" in line for line in server.stderr)
            replies = list(pool.map(partial(ask, "POST", "/locks/doc"), range(12)))
            assert sorted(reply.status_code for reply in replies) == [200] + [423] * 11
            [lock] = [reply.json() for reply in replies if reply.is_success]
            assert all(reply.json()["denied"]["conflicts"][0]["lock"] == lock for reply in replies if reply.is_error)
            assert [ask("PUT", "/pages/doc/a", agent, content="é").status_code for agent in (lock["agent"], "x")] == [
                200,
                423,
            ]
            assert ask("PUT", "/pages/other", "x").status_code == 409
            assert ask("POST", "/locks/a*", "x").status_code == 400
            ask("DELETE", f"/locks/{lock['token']}", lock["agent"])
            assert read_state(tmp_path / "locks.db").locks == ()
        finally:
            server.terminate()  # which ends its workers too
            server.wait()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_commands_name_what_exists(page):
    for target, anchor in re.findall(r"\]\(([^)#]+)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        assert (page.parent / target).exists()
        assert not anchor or f"# {anchor.replace('-', ' ')}\n" in (page.parent / target).read_text("utf-8").lower()
    assert all((PROJECT / script).exists() for script in re.findall(r"\S+\.py", "".join(blocks(page, "sh"))))


def test_the_reference_has_every_public_name_and_its_real_arguments():
    reference = (PROJECT / "docs/api.md").read_text(encoding="utf-8")
    for module in ("", ".patches", ".state", ".inspector", ".testing", ".otel"):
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
