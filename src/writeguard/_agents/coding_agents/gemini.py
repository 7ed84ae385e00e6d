"""Gemini CLI."""

import os
import re
from collections import deque
from collections.abc import Iterator
from typing import Any

from ..effects import Effects
from .description import LOCATION_VARIABLES, SERVER, CodingAgent, Load, Moment, Setting, command_hooks
from .tools import Fields, locate, overwrites, reads, replaces, runs, writes_nothing

_EVENTS: dict[str, Moment] = {
    "SessionStart": "start",
    "BeforeAgent": "prompt",
    "BeforeTool": "before",
    "AfterTool": "after",
    "AfterAgent": "finish",
    "SessionEnd": "exit",
}
# Under GitHub Actions it drops the variables that it doesn't know, which would lead to another table.
_PASSED_ON = {name: f"${{{name}:-}}" for name in LOCATION_VARIABLES}
# At most this many folders are searched. Gemini searches only 50, but it leaves out those that git ignores.
_MOST_SEARCHED = 2000


def _locate(name: str, folder: str) -> list[str]:
    """Return the files that Gemini may take a name for. It reads `@src/a%20b.py` as `src/a b.py`."""
    if name.startswith("@") and not os.path.lexists(os.path.join(folder, name.partition("/")[0])):
        name = name[1:].lstrip("/")
    if "%" in name:
        from urllib.parse import unquote

        name = unquote(name)
    return locate(name, folder)


def _search(name: str, folder: str) -> list[str]:
    """Return the files whose paths end in this name, which `replace` searches for if a relative name isn't there."""
    [file] = _locate(name, folder)
    if os.path.isabs(name) or os.path.lexists(file):
        return [file]
    ending, last_name = os.path.relpath(file, folder), os.path.basename(file)
    named = (os.path.join(inner, last_name) for inner, files in _nearest_folders(folder) if last_name in files)
    return [match for match in named if match.endswith(ending)] or [file]


def _nearest_folders(top: str) -> Iterator[tuple[str, list[str]]]:
    """Yield the folders under `top`, nearest first, each with its files."""
    todo = deque([top])
    for _ in range(_MOST_SEARCHED):
        if not todo:
            return
        folder, folders, files = next(os.walk(todo.popleft()), ("", [], []))
        todo += (os.path.join(folder, name) for name in folders if name not in (".git", "node_modules"))
        yield folder, files


def _replace(fields: Fields, folder: str) -> Effects:
    makes_the_file = fields.get("old_string") == ""
    return replaces("file_path", locate=_locate if makes_the_file else _search)(fields, folder)


def _has_failed(response: Any) -> bool:
    return isinstance(response, dict) and bool(
        response.get("error") or re.search(r"(?m)^Exit Code: [1-9]", str(response.get("llmContent"))[-200:])
    )


def _faults(root: str, home: str, load: Load) -> Iterator[str]:
    files = f"{root}/.gemini/settings.json", f"{home}/settings.json"
    file = next((file for file in files if "enabled" in load(file).get("hooksConfig", {})), None)
    if file is not None and not load(file)["hooksConfig"]["enabled"]:
        yield f"Its hooks are turned off. Take hooksConfig.enabled out of {file}."
    rules = load(f"{home}/trustedFolders.json")
    covered = {os.path.dirname(name) if rule == "TRUST_PARENT" else name: rule for name, rule in rules.items()}
    nearest = max((name for name in covered if f"{root}/".startswith(os.path.join(name, ""))), key=len, default="")
    asks = load(files[1]).get("security", {}).get("folderTrust", {}).get("enabled", True)
    if asks and covered.get(nearest, "DO_NOT_TRUST") == "DO_NOT_TRUST":
        yield "It doesn't trust this folder yet. Start it here, and trust the folder."


AGENT = CodingAgent(
    name="gemini",
    title="Gemini CLI",
    events=_EVENTS,
    tools={
        "read_file": reads("file_path", "start_line", "end_line", _locate),
        "write_file": overwrites("file_path", _locate),
        "replace": _replace,
        "run_shell_command": runs("command", "dir_path"),
        **dict.fromkeys(("glob", "grep_search", "list_directory", "read_many_files", "web_fetch"), writes_nothing),
        **dict.fromkeys(("google_web_search", "write_todos", "update_topic", "activate_skill"), writes_nothing),
        **dict.fromkeys(("invoke_agent", "ask_user", "enter_plan_mode", "exit_plan_mode"), writes_nothing),
    },
    shell="run_shell_command",
    has_failed=_has_failed,
    listens_at=("BeforeAgent", "AfterTool"),
    variable="GEMINI_CLI",
    session_variable=None,
    is_known_by_session=False,
    folder=".gemini",
    home_variable="GEMINI_CLI_HOME",
    home_layout=("~", ".gemini"),
    hooks=command_hooks("settings.json", env=_PASSED_ON),
    server=Setting(".gemini/settings.json", ("mcpServers", "writeguard"), SERVER | {"env": _PASSED_ON}),
    writable_folders=None,
    faults=_faults,
    on_windows="never",
    applies_in_subfolders=False,
    advice="Start it here, and trust the folder.",
)
