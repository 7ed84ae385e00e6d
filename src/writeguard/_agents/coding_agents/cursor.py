"""Cursor, which runs the hooks in Claude Code's settings, with events and tools of its own."""

from typing import Any

from ..effects import Effects, Write
from . import claude
from .tools import Fields, locate, overwrites, reads, replaces, runs, writes_nothing


def as_claude_sends_it(fields: dict[str, Any]) -> dict[str, Any]:
    roots = fields.get("workspace_roots")
    folder = fields.get("cwd") or (roots[0] if isinstance(roots, list) and roots else None)
    return fields | {"cwd": folder, "session_id": fields.get("conversation_id") or fields.get("session_id")}


def _write(fields: Fields, folder: str) -> Effects:
    """Cursor sends its edits under the name `Write` too."""
    return (replaces if "old_string" in fields else overwrites)("file_path")(fields, folder)


def _delete(fields: Fields, folder: str) -> Effects:
    if not isinstance(name := fields.get("file_path") or fields.get("path"), str):
        return Effects.unknown()
    return Effects(dict.fromkeys(locate(name, folder), Write("remove")), is_an_edit=True)


AGENT = claude.AGENT._replace(
    name="cursor",
    title="Cursor",
    events={
        "sessionStart": "start",
        "beforeSubmitPrompt": "prompt",
        "preToolUse": "before",
        "postToolUse": "after",
        "postToolUseFailure": "failure",
        "subagentStart": "start",
        "subagentStop": "start",  # Its calls don't say which subagent made them, so this ends none.
        "stop": "finish",
        "sessionEnd": "exit",
    },
    tools={
        "Read": reads("file_path"),
        "Write": _write,
        "Delete": _delete,
        "Shell": runs("command", "working_directory"),
        **dict.fromkeys(("Grep", "Glob", "Task", "WebFetch", "WebSearch"), writes_nothing),
    },
    listens_at=("postToolUse",),
    is_known_by_session=True,
)
