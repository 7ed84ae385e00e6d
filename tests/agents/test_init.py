"""`init` and `doctor`."""

import json
import os
import re
import shutil
import sys
import tomllib
from pathlib import Path

import json5
import pytest

from writeguard._agents.sessions import sessions

from ..support.checkout import assert_one_line_error
from ..support.common import PROJECT
from ..support.releases import LAST_OF_FORMAT_1, source_of

pytestmark = pytest.mark.posix

ALL = ("claude", "codex", "gemini", "opencode")
THEIRS = {
    ".claude/settings.json": json.dumps(
        {"zoë": 1.5, "hooks": {"Stop": [{"hooks": [{"type": "command", "command": "say done"}]}]}, "a": None},
        indent=4,
        ensure_ascii=False,
    ),
    ".mcp.json": '\ufeff{\r\n\t"mcpServers": {\r\n\t\t"db": {}\r\n\t}\r\n}\r\n',
    ".codex/config.toml": '# mine\nmodel = "o9"  # fast\n\n[mcp_servers.db]\ncommand = "db"\n',
}


@pytest.fixture
def home(sandbox):
    return Path(sandbox.env["HOME"])


def files(folder):
    found = (file for file in folder.rglob("*") if file.is_file() and "writeguard" not in file.parent.parts[-2:])
    return {str(file.relative_to(folder)): file.read_bytes() for file in found}


def save(folder, texts):
    for name, text in texts.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode())


def writable(checkout):
    return tomllib.loads((checkout.root / ".codex/config.toml").read_text())["sandbox_workspace_write"][
        "writable_roots"
    ]


@pytest.mark.parametrize("theirs", [{}, THEIRS], ids=["bare", "with settings"])
@pytest.mark.parametrize("options", [[], ["--user"]])
@pytest.mark.slow
def test_it_changes_nothing_when_repeated_and_remove_leaves_every_byte_as_it_was(checkout, home, theirs, options):
    save(checkout.root, theirs)
    before = files(checkout.root), files(home)
    result = checkout("init", *ALL, *options, cwd="src")
    after = files(checkout.root), files(home)
    assert result.returncode == 0
    assert [name for name in after[0] if after[0][name] != before[0].get(name) and name not in result.stdout] == []
    assert (after[1] != before[1], "subfolder" in result.stdout) == (bool(options), not options)
    assert "Nothing had to change" in checkout("init", *ALL, *options).stdout
    assert (files(checkout.root), files(home)) == after
    assert checkout("init", *ALL, *options, "--remove").returncode == 0
    assert (files(checkout.root), files(home)) == before
    assert checkout("doctor").stdout.count("not set up") == 4


def test_what_gets_committed_has_no_path_of_this_machine(checkout, tmp_path):
    checkout("init", "Claude,", "codex", "gemini opencode")
    checkout.commit()
    assert checkout.run("git", "grep", "-e", tmp_path, "-e", PROJECT, "-e", sys.prefix).returncode == 1
    assert checkout.run("git", "grep", "-l", "writeguard").stdout.count("\n") == 6
    assert writable(checkout) == [str(checkout.table.parent)]
    assert checkout.table.parent.is_dir()


def test_the_hooks_do_nothing_beside_a_release_that_lacks_them(checkout, tmp_path):
    checkout("init", "gemini")
    checkout.git("config", "--unset", "writeguard.program")  # as in a clone
    save(tmp_path, {"old/writeguard": "#!/bin/sh\nexit 2\n"})
    (tmp_path / "old/writeguard").chmod(0o755)
    for [group] in json.loads((checkout.root / ".gemini/settings.json").read_text())["hooks"].values():
        result = checkout.run(
            "/bin/sh", "-c", group["hooks"][0]["command"], variables={"PATH": f"{tmp_path}/old:/usr/bin"}
        )
        assert (result.returncode, result.stdout, result.stderr) == (0, "", "")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"a": 1 "b": 2}', "line 1"),
        ('// mine\n{"a": 1, "a": 2}', "a key twice"),
        ('{"a": 1, "a": 2}', "a key twice"),
        ("[]", "no object of settings"),
        ('{"hooks": []}', "its 'hooks' has no settings"),
        ('{"hooks": {"BeforeTool": {}}}', "its 'BeforeTool' isn't a list"),
        ('{"a": "\\ud83d"}', "surrogate"),
    ],
)
def test_a_file_that_it_cannot_keep_whole_is_left_alone_with_the_lines_to_add(checkout, text, cause):
    save(checkout.root, {".gemini/settings.json": text})
    result = checkout("init", "gemini")
    assert (result.returncode, (checkout.root / ".gemini/settings.json").read_text()) == (1, text)
    assert cause in result.stdout
    lines = result.stdout[result.stdout.index("\n{") : result.stdout.index("\n}") + 2]
    save(checkout.root, {".gemini/settings.json": f"// pasted{lines}"})
    assert checkout("init", "gemini").returncode == 0
    assert "hooks" in (checkout.root / ".gemini/settings.json").read_text()


@pytest.mark.slow
@pytest.mark.parametrize(("agent", "name"), [("opencode", "opencode.json"), ("gemini", ".gemini/settings.json")])
@pytest.mark.parametrize(
    "text",
    [
        '{\n  "$schema": "https://opencode.ai/config.json",\n}\n',
        '// top\n{\n\t"a": 1.50, // why\n\t/* b */ "b": "http://x" // last\n}\n',
        '{\r\n  "mcp": {\r\n    "db": {}, // mine\r\n  },\r\n'
        '  "hooks": {\r\n    "AfterTool": [\r\n      1,\r\n    ],\r\n  },\r\n}',
        "{\n  // nothing yet\n}\n",
    ],
)
def test_comments_and_trailing_commas_are_kept(checkout, agent, name, text):
    save(checkout.root, {name: text})
    assert checkout("init", agent).returncode == 0
    new = (checkout.root / name).read_bytes().decode()
    assert [comment for comment in re.findall(r"// \w+|/\* b \*/|1\.50", text) if comment not in new] == []
    assert "writeguard" in json5.loads(new)["mcp" if agent == "opencode" else "mcpServers"]
    assert "Nothing had to change" in checkout("init", agent).stdout
    assert checkout("init", agent, "--remove").returncode == 0
    assert (checkout.root / name).read_bytes().decode() == text


@pytest.mark.slow
@pytest.mark.parametrize(
    "text",
    [
        'mcp_servers.docs.command = "docs"\nsandbox_mode = "read-only"\n',
        'mcp_servers.a.command = "a"\nmodel = "o9"\nmcp_servers.b.command = "b"\nlimit = nan\n\n[tui]\nmouse = false\n',
        'sandbox_workspace_write.network_access = true\nmcp_servers.docs.command = "docs"\nmodel = "o9"\n',
        'mcp_servers = {docs = {command = "docs"}}\nsandbox_mode = "read-only"\n',
        '[mcp_servers.a]\ncommand = "a"\n\n[tui]\nmouse = false\n\n[mcp_servers.b]\ncommand = "b"\n',
    ],
)
def test_all_else_in_a_toml_file_means_what_it_did(checkout, text):
    def settings():
        return tomllib.loads((checkout.root / ".codex/config.toml").read_text(), parse_float=str)

    save(checkout.root, {".codex/config.toml": text})
    before = settings()
    assert checkout("init", "codex").returncode == 0
    after = settings()
    assert after["mcp_servers"].pop("writeguard")["args"] == ["mcp"]
    assert after["sandbox_workspace_write"].pop("writable_roots") == [str(checkout.table.parent)]
    assert after == {"sandbox_workspace_write": {}} | before
    assert (checkout("init", "codex", "--remove").returncode, settings()) == (0, before)


def test_a_link_and_a_mode_are_kept_and_so_is_a_server_that_the_user_has_changed(checkout, home):
    server = {"writeguard": {"command": "uv", "args": ["run", "writeguard", "mcp"]}}
    save(home, {"dotfiles/gemini.json": json.dumps({"mcpServers": server})})
    (real := home / "dotfiles/gemini.json").chmod(0o600)
    (checkout.root / ".gemini").mkdir()
    (checkout.root / ".gemini/settings.json").symlink_to(real)
    checkout("init", "gemini")
    assert ("BeforeTool" in real.read_text(), real.stat().st_mode & 0o777) == (True, 0o600)
    checkout("init", "gemini", "--remove")
    assert json.loads(real.read_text()) == {"mcpServers": server}


def test_codexs_list_keeps_the_users_folders_which_it_replaces(checkout, home):
    save(home, {".codex/config.toml": '[sandbox_workspace_write]\nwritable_roots = ["/var/cache"]\n'})
    checkout("init", "codex")
    assert writable(checkout) == ["/var/cache", str(checkout.table.parent)]
    checkout("init", "codex", "--remove")
    assert not (checkout.root / ".codex").exists()


def test_a_tracked_file_gets_no_path_and_the_line_is_printed(checkout, home):
    save(checkout.root, {".codex/config.toml": 'model = "o9"\n'})
    checkout.commit()
    advice = checkout("init", "codex").stdout.partition("is tracked by git")[2]
    assert f'writable_roots = ["{checkout.table.parent}"]' in advice
    assert "writable_roots" not in (checkout.root / ".codex/config.toml").read_text()
    assert checkout("init", "codex", "--remove").returncode == 0
    save(home, {".codex/config.toml": f'[sandbox_workspace_write]\nwritable_roots = ["{checkout.table.parent}"]\n'})
    assert checkout("init", "codex").returncode == 0
    assert "sandbox" not in checkout("doctor").stdout


@pytest.mark.slow
def test_removing_keeps_what_the_user_has_put_in_place_of_a_hook(checkout):
    checkout("init", "claude")
    settings = json.loads((file := checkout.root / ".claude/settings.json").read_text())
    theirs = {"PreToolUse": [{"hooks": []}], "Stop": "later"}
    file.write_text(json.dumps({"hooks": settings["hooks"] | theirs}))
    assert "have been changed" in checkout("doctor").stdout
    assert checkout("init", "claude", "--remove").returncode == 0
    assert json.loads(file.read_text()) == {"hooks": theirs}


@pytest.mark.slow
def test_removing_what_is_not_there_changes_nothing(checkout):
    save(checkout.root, THEIRS | {".gemini/settings.json": '{"a":1}'})
    before = files(checkout.root)
    assert checkout("init", *ALL, "--remove").stdout == "Nothing had to change.\n"
    assert files(checkout.root) == before


@pytest.mark.slow
def test_a_linked_file_that_is_left_empty_stays(checkout, home):
    save(home, {"dotfiles/mcp.json": "{}\n"})
    (checkout.root / ".mcp.json").symlink_to(home / "dotfiles/mcp.json")
    checkout("init", "claude"), checkout("init", "claude", "--remove")
    assert (checkout.root / ".mcp.json").read_text() == "{}\n"


@pytest.mark.slow
def test_codex_is_set_up_with_no_git_and_for_a_table_that_is_no_file(checkout, home, tmp_path):
    (tmp_path / "plain").mkdir()
    assert checkout("init", "codex", "--root", tmp_path / "plain").returncode == 0
    assert str(tmp_path / "plain/.writeguard") in (tmp_path / "plain/.codex/config.toml").read_text()
    save(home, {".codex/config.toml": 'sandbox_workspace_write.writable_roots = ["/var/cache"]'})
    url = f"postgresql:///shop?host={tmp_path}/no-server"
    assert checkout("init", "codex", variables={"WRITEGUARD_TABLE": url}).returncode == 0
    assert writable(checkout) == ["/var/cache", *map(str, checkout.table.parent.glob("saved-*"))]


@pytest.mark.slow
def test_it_says_what_is_left_to_do(checkout, home, tmp_path):
    save(home, {".codex/config.toml": "model ="})
    result = checkout("init", "codex", variables={"PATH": os.path.dirname(shutil.which("git"))})
    assert result.returncode == 1
    for step in ("Mend it, and run this again", "Then type /hooks"):
        assert step in result.stdout
    save(tmp_path, {"missing/sitecustomize.py": "import sys; sys.modules['mcp'] = None"})
    assert "'mcp'" in checkout("init", "claude", variables={"PYTHONPATH": f"{tmp_path}/missing"}).stdout
    assert not (checkout.root / ".mcp.json").exists()


def test_an_error_leaves_nothing_half_done(checkout, tmp_path):
    save(tmp_path, {"missing/tomlkit.py": "raise ImportError"})
    save(checkout.root, {".gemini": "a file"})
    before = files(checkout.root)
    assert_one_line_error(checkout("init", "claude", "cursor"), "claude, codex, gemini, opencode")
    assert_one_line_error(checkout("init", "claude", "gemini"), ".gemini is no folder")
    assert_one_line_error(checkout("init", "claude", "--table", "locks.db"), "WRITEGUARD_TABLE")
    assert_one_line_error(
        checkout("init", "claude", "codex", variables={"PYTHONPATH": f"{tmp_path}/missing"}), "'agents'"
    )
    assert files(checkout.root) == before


def test_doctor_tries_the_hook_and_leaves_nothing(checkout):
    checkout("init", "claude", "opencode")
    result = checkout("doctor")
    assert result.returncode == 0
    assert [line.split(".")[0] for line in result.stdout.splitlines()] == [
        "claude: guarded if started at the root",
        "codex: not set up",
        "gemini: not set up",
        "opencode: guarded",
    ]
    assert (checkout.held(), checkout("log").stdout, sessions()) == ([], "", [])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "damage", "advice"),
    [
        ("claude", {".claude/settings.json": "{}"}, "Run: writeguard init claude"),
        ("claude", {".claude/settings.json": "{"}, "can't be parsed"),
        ("claude", {".claude/settings.json": "[]"}, "no object of settings"),
        ("claude", {"../programs/writeguard-hook": "#!/bin/sh\nexit 2\n"}, "didn't block"),
        ("claude", {"../programs/writeguard-hook": "#!/bin/sh\nexit 1\n"}, "missing or broken"),
        ("claude", {".claude/settings.local.json": '{"disableAllHooks": true}'}, "turned off"),
        ("claude", {"../programs/writeguard-hook": "#!/bin/sh\n"}, "didn't block"),
        ("claude", {".git/config": "[writeguard]\nprogram = /gone"}, "is missing, so its writes are blocked"),
        ("codex", {}, "/hooks"),
        ("codex", {".codex/config.toml": ""}, "sandbox can't write"),
        ("codex", {".codex/config.toml": "features.hooks = false"}, "turned off"),
        ("codex", {".codex/config.toml": 'sandbox_workspace_write.writable_roots = ["/gone"]'}, "/gone is missing"),
        ("gemini", {}, "trust the folder"),
        ("gemini", {".gemini/settings.json": '{"hooksConfig": {"enabled": false}}'}, "turned off"),
        ("opencode", {".opencode/plugins/writeguard.js": "// gone"}, "have been changed"),
    ],
)
def test_doctor_says_how_to_mend_an_agent_that_is_not_guarded(checkout, tmp_path, agent, damage, advice):
    checkout("init", agent)
    save(checkout.root, damage)
    for program in tmp_path.glob("programs/*"):
        program.chmod(0o755)
        checkout.git("config", "writeguard.program", program)
    result = checkout("doctor", variables={"PATH": f"{tmp_path}/programs:{checkout.variables['PATH']}"})
    assert result.returncode == 1
    assert advice in result.stdout.partition(f"{agent}: not guarded.\n")[2]


def test_in_a_new_clone_doctor_says_that_all_depends_on_the_path(checkout):
    checkout("init", "opencode"), checkout.git("config", "--unset", "writeguard.program")
    assert "only while writeguard-hook is on its PATH. Run again: writeguard init" in checkout("doctor").stdout
    assert "isn't on the PATH" in checkout("doctor", variables={"PATH": os.path.dirname(shutil.which("git"))}).stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rules", "settings", "status"),
    [
        ({"shop": "TRUST_FOLDER"}, {"hooksConfig": {"enabled": True}}, 0),
        ({"other": "TRUST_PARENT"}, {}, 0),
        ({"sho": "TRUST_FOLDER"}, {}, 1),
        ({"": "TRUST_FOLDER", "shop": "DO_NOT_TRUST"}, {}, 1),
        ({}, {"security": {"folderTrust": {"enabled": False}}}, 0),
    ],
)
def test_doctor_goes_by_the_nearest_folder_that_gemini_has_a_rule_for(
    checkout, home, tmp_path, rules, settings, status
):
    checkout("init", "gemini")
    trusted = {str(tmp_path / name): rule for name, rule in rules.items()}
    save(home, {".gemini/trustedFolders.json": json.dumps(trusted), ".gemini/settings.json": json.dumps(settings)})
    assert checkout("doctor").returncode == status


@pytest.mark.slow
@pytest.mark.parametrize(
    ("state", "status"), [('{trusted_hash = "x"}', 0), ('{trusted_hash = "x", enabled = false}', 1), ("{}", 1)]
)
def test_doctor_asks_only_that_codex_trusts_and_runs_our_hooks(checkout, home, state, status):
    save(checkout.root, {".codex/hooks.json": '{"hooks": {"Stop": [{"hooks": []}]}}'})
    checkout("init", "codex")
    hooks = json.loads((file := checkout.root / ".codex/hooks.json").read_text())["hooks"]
    keys = [f"{file}:{re.sub('(?<=.)(?=[A-Z])', '_', name).lower()}:{len(hooks[name]) - 1}:0" for name in hooks]
    lines = ["features.hooks = true", *(f'hooks.state."{key}" = {state}' for key in keys)]
    save(home, {".codex/config.toml": "\n".join(lines)})
    assert checkout("doctor").returncode == status


@pytest.mark.slow
def test_doctor_knows_when_the_users_hooks_cover_subfolders(checkout):
    checkout("init", "claude", "--user")
    save(checkout.root, {".claude/settings.local.json": '{"disableAllHooks": false}'})
    assert "claude: guarded.\n" in checkout("doctor").stdout
    shutil.rmtree(checkout.table.parent / "init")  # as in a new clone
    assert "claude: guarded if started at the root" in checkout("doctor").stdout
    assert "Nothing had to change" not in checkout("init", "claude").stdout


def run_the_line(checkout, event, tool="Write", **options):
    """As Claude Code would, in a terminal where the virtual environment isn't active."""
    [group] = json.loads((checkout.root / ".claude/settings.json").read_text())["hooks"][event]
    fields = {"hook_event_name": event, "session_id": "1", "cwd": str(checkout.root), "tool_name": tool}
    given = json.dumps(fields | {"tool_input": {"file_path": "src/cart.py", "content": '"tool_name":"Read"'}})
    variables = {"PATH": "/usr/bin:/bin", "CLAUDE_PROJECT_DIR": str(checkout.root)}
    return checkout.run("/bin/sh", "-c", group["hooks"][0]["command"], input=given, variables=variables, **options)


def test_the_hooks_need_no_path_wherever_the_agent_has_gone(checkout, tmp_path):
    checkout("init", "claude"), checkout("lock", "src", agent="alice")
    result = run_the_line(checkout, "PreToolUse", cwd=tmp_path)
    assert (result.returncode, result.stderr.count("\n"), "alice has held" in result.stderr) == (2, 1, True)


@pytest.mark.slow
@pytest.mark.parametrize("script", [None, "#!/gone/python\n", f"#!{sys.executable}\nimport gone\n"])
def test_a_program_that_is_missing_or_broken_blocks_what_may_write_and_nothing_else(checkout, tmp_path, script):
    checkout("init", "claude"), checkout.git("config", "writeguard.program", program := tmp_path / "moved hook")
    if script is not None:
        program.write_text(script), program.chmod(0o755)
    result = run_the_line(checkout, "PreToolUse")
    assert (result.returncode, "git config --local --unset writeguard.program" in result.stderr) == (2, True)
    assert [run_the_line(checkout, *call).returncode for call in (("PreToolUse", "Read"), ("Stop",))] == [0, 1]
    checkout("init", "claude")
    assert run_the_line(checkout, "PreToolUse").returncode == 0


@pytest.mark.slow
@pytest.mark.parametrize("options", [[], ["--remove"]])
def test_what_the_last_release_installed_goes_on_working_until_init_replaces_it(checkout, sandbox, tmp_path, options):
    bare = files(checkout.root)
    checkout("init", *ALL)
    fresh = files(checkout.root)
    checkout("init", *ALL, "--remove")
    old = {"PYTHONPATH": source_of(LAST_OF_FORMAT_1, sandbox, tmp_path)}
    assert checkout.run(sys.executable, "-m", "writeguard", "init", *ALL, variables=old).returncode == 0
    assert files(checkout.root).items() & fresh.items() != fresh.items()
    report = checkout("doctor").stdout
    assert [f"on its PATH. Run again: writeguard init {name}" in report for name in ("claude", "opencode")] == [
        True
    ] * 2
    assert checkout("init", *ALL, *options).returncode == 0

    def meaning(texts):
        parsers = {".json": json.loads, ".toml": lambda text: tomllib.loads(text.decode())}
        return {name: parsers.get(Path(name).suffix, bytes)(text) for name, text in texts.items()}

    assert meaning(files(checkout.root)) == meaning(bare if options else fresh)


@pytest.mark.slow
def test_without_the_extra_the_hook_still_saves_and_tells_and_says_once_what_it_cannot_check(checkout, tmp_path, start):
    save(tmp_path, {"missing/tree_sitter_bash.py": "raise ImportError"})
    start(agent="alice").replace("src/cart.py")
    agent = start(variables={"PYTHONPATH": f"{tmp_path}/missing"})
    assert "(by alice)" in agent.shell("git checkout .")
    assert [agent.shell("(ls)"), agent.shell("(git checkout .)")] == [None, None]
    assert [("extra 'agents'" in text, "Your call undid" in text) for text in agent.told] == [
        (True, False),
        (False, True),
    ]
