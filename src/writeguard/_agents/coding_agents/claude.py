"""Claude Code."""

from collections.abc import Iterator

from .description import SERVER, CodingAgent, Load, Moment, Setting, command_hooks
from .tools import overwrites, reads, replaces, runs, runs_elsewhere, writes_nothing

_EVENTS: dict[str, Moment] = {
    "SessionStart": "start",
    "UserPromptSubmit": "prompt",
    "PreToolUse": "before",
    "PostToolUse": "after",
    "PostToolUseFailure": "failure",
    "SubagentStart": "start",
    "SubagentStop": "exit",
    "Stop": "finish",
    "StopFailure": "finish",
    "SessionEnd": "exit",
}


def _faults(root: str, home: str, load: Load) -> Iterator[str]:
    files = f"{root}/.claude/settings.local.json", f"{root}/.claude/settings.json", f"{home}/settings.json"
    file = next((file for file in files if "disableAllHooks" in load(file)), None)
    if file is not None and load(file)["disableAllHooks"]:
        yield f"Its hooks are turned off. Take disableAllHooks out of {file}."


AGENT = CodingAgent(
    name="claude",
    title="Claude Code",
    events=_EVENTS,
    tools={
        "Read": reads("file_path"),
        "Write": overwrites("file_path"),
        "Edit": replaces("file_path"),
        "MultiEdit": replaces("file_path"),
        "NotebookEdit": replaces("notebook_path"),
        "Bash": runs("command"),
        "Monitor": runs_elsewhere("command"),
        "PowerShell": runs_elsewhere("command", lambda line: line.replace("\\", "/")),
        **dict.fromkeys(("Glob", "Grep", "WebFetch", "WebSearch", "ToolSearch", "Skill", "LSP"), writes_nothing),
        **dict.fromkeys(("Agent", "Task", "Workflow", "ListAgents", "SendMessage", "TaskOutput"), writes_nothing),
        **dict.fromkeys(("TodoWrite", "TaskCreate", "TaskUpdate", "TaskGet", "TaskList"), writes_nothing),
        **dict.fromkeys(("AskUserQuestion", "EnterPlanMode", "ExitPlanMode"), writes_nothing),
    },
    shell="Bash",
    has_failed=lambda response: False,  # A failure is another event.
    listens_at=("UserPromptSubmit", "PreToolUse", "PostToolUse", "PostToolUseFailure"),
    variable="CLAUDECODE",
    session_variable="CLAUDE_CODE_SESSION_ID",
    is_known_by_session=False,
    folder=".claude",
    home_variable="CLAUDE_CONFIG_DIR",
    home_layout=("~/.claude", ""),
    # Its hooks start in whatever folder its shell is in. Without a timeout, the one at its exit gets only 1.5 s.
    hooks=command_hooks("settings.json", root='"$CLAUDE_PROJECT_DIR"', timeout=60),
    server=Setting(".mcp.json", ("mcpServers", "writeguard"), SERVER),
    writable_folders=None,
    faults=_faults,
    on_windows="git bash",
    applies_in_subfolders=False,
    advice="",
)
