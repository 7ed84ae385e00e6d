"""Gemini CLI."""

import os
import re
from collections import deque
from collections.abc import Iterator
from typing import Any

from .description import SERVER, CodingAgent, Load, Moment, Setting, command_hooks
from .tools import locate, overwrites, reads, replaces, runs

_EVENTS: dict[str, Moment] = {
    "SessionStart": "start",
    "BeforeAgent": "prompt",
    "BeforeTool": "before",
    "AfterTool": "after",
    "AfterAgent": "finish",
    "SessionEnd": "exit",
}
_MOST_SEARCHED = 2000  # folders. It searches 50, but leaves out those that git ignores


def _locate(name: str, folder: str) -> list[str]:
    """It takes `@src/a%20b.py` for `src/a b.py`."""
    if name.startswith("@") and not os.path.lexists(os.path.join(folder, name.partition("/")[0])):
        name = name[1:].lstrip("/")
    if "%" in name:
        from urllib.parse import unquote

        name = unquote(name)
    return locate(name, folder)


def _search(name: str, folder: str) -> list[str]:
    """Where a relative name isn't there, `replace` looks for a file that ends so."""
    [file] = _locate(name, folder)
    if os.path.isabs(name) or os.path.lexists(file):
        return [file]
    ending, found, folders = os.path.relpath(file, folder), [], deque([folder])
    for _ in range(_MOST_SEARCHED):
        for inner, names, files in [next(os.walk(folders.popleft()), ("", [], []))] if folders else ():
            folders += (os.path.join(inner, name) for name in names if name not in (".git", "node_modules"))
            if os.path.basename(file) in files and (match := os.path.join(inner, os.path.basename(file))).endswith(
                ending
            ):
                found.append(match)
    return found or [file]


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
        "read_file": reads("file_path", _locate),
        "write_file": overwrites("file_path", _locate),
        "replace": lambda fields, folder: replaces(
            "file_path", locate=_search if fields.get("old_string") != "" else _locate
        )(fields, folder),
        "run_shell_command": runs("command", "dir_path"),
    },
    shell="run_shell_command",
    has_failed=_has_failed,
    listens_at=("AfterTool",),
    variable="GEMINI_CLI",
    session_variable=None,
    is_known_by_session=False,
    folder=".gemini",
    home_variable="GEMINI_CLI_HOME",
    home_layout=("~", ".gemini"),
    hooks=lambda arguments: command_hooks("settings.json", _EVENTS, arguments),
    server=Setting(".gemini/settings.json", ("mcpServers", "writeguard"), SERVER),
    writable_folders=None,
    faults=_faults,
    works_on_windows=False,
    applies_in_subfolders=False,
    advice="Start it here, and trust the folder.",
)
