"""Codex."""

from collections.abc import Iterator

from .description import LOCATION_VARIABLES, PROGRAM, SERVER, CodingAgent, Load, Moment, Setting, command_hooks
from .tools import patches, runs, runs_elsewhere, writes_nothing

_EVENTS: dict[str, Moment] = {
    "SessionStart": "start",
    "UserPromptSubmit": "prompt",
    "PreToolUse": "before",
    "PostToolUse": "after",
    "SubagentStart": "start",
    "SubagentStop": "finish",  # A subagent that has stopped can be given more to do.
    "Stop": "finish",
    "Interrupt": "interrupt",
    "SessionEnd": "exit",
}
# Without this it would ask before each `unlock`, and where it can't ask, keep its locks. No tool touches another's.
_SERVER = SERVER | {"default_tools_approval_mode": "approve"}
# It gives a server only the variables that are listed, and without these the server would use another table.
_SERVER |= {"env_vars": LOCATION_VARIABLES}
_TRUST = "Start it here, and trust the folder. Then type /hooks, and trust each of writeguard's."


def _faults(root: str, home: str, load: Load) -> Iterator[str]:
    files = f"{root}/.codex/config.toml", f"{home}/config.toml"
    file = next((file for file in files if "hooks" in load(file).get("features", {})), None)
    if file is not None and not load(file)["features"]["hooks"]:
        yield f"Its hooks are turned off. Take features.hooks out of {file}."
    states = load(files[1]).get("hooks", {}).get("state", {})
    hooks = load(file := f"{root}/.codex/hooks.json").get("hooks", {})
    # Its keys look like FILE:pre_tool_use:0:0.
    trusted = {
        key.replace("_", "").lower() for key, s in states.items() if "trusted_hash" in s and s.get("enabled", True)
    }
    ours = ((event, n) for event in _EVENTS for n, group in enumerate(hooks.get(event, ())) if PROGRAM in str(group))
    if any(f"{file}:{event}:{number}:0".replace("_", "").lower() not in trusted for event, number in ours):
        yield f"It doesn't trust the hooks yet. {_TRUST}"


AGENT = CodingAgent(
    name="codex",
    title="Codex",
    events=_EVENTS,
    tools={
        "apply_patch": patches("command"),
        "Bash": runs("command"),
        "write_stdin": runs_elsewhere("chars"),
        **dict.fromkeys(("view_image", "update_plan", "request_user_input", "tool_search"), writes_nothing),
        **dict.fromkeys(("spawn_agent", "wait_agent", "send_input", "close_agent", "resume_agent"), writes_nothing),
    },
    shell="Bash",
    has_failed=lambda response: False,  # A patch that fails has no event, and a command's status isn't given.
    listens_at=("UserPromptSubmit", "PreToolUse", "PostToolUse"),
    variable="CODEX_SESSION_ID",
    session_variable="CODEX_SESSION_ID",
    is_known_by_session=True,
    folder=".codex",
    home_variable="CODEX_HOME",
    home_layout=("~/.codex", ""),
    hooks=command_hooks("hooks.json"),
    server=Setting(".codex/config.toml", ("mcp_servers", "writeguard"), _SERVER),
    writable_folders=Setting(".codex/config.toml", ("sandbox_workspace_write", "writable_roots"), None, True),
    faults=_faults,
    on_windows="never",
    applies_in_subfolders=True,
    advice=_TRUST,
)
