"""opencode. Its hooks are a plugin, which passes each on in the form that the other agents use."""

import json
import os

from .description import MEND, CodingAgent, Setting
from .tools import overwrites, patches, reads, replaces, runs, writes_nothing


def _plugin(kind: CodingAgent, arguments: list[str]) -> list[Setting]:
    with open(os.path.join(os.path.dirname(__file__), "opencode.js"), encoding="utf-8") as file:
        text = file.read()
    for mark, value in {"ARGUMENTS": arguments, "READING_TOOLS": kind.reading_tools(), "MEND": MEND}.items():
        text = text.replace(mark, json.dumps(value))
    return [Setting("plugins/writeguard.js", (), text)]


AGENT = CodingAgent(
    name="opencode",
    title="opencode",
    events={
        "chat.message": "prompt",
        "tool.execute.before": "before",
        "tool.execute.after": "after",
        "session.idle": "finish",
        "dispose": "exit",
    },
    tools={
        "read": reads("filePath"),
        "write": overwrites("filePath"),
        "edit": replaces("filePath", "oldString", "newString"),
        "multiedit": replaces("filePath", "oldString", "newString"),
        "apply_patch": patches("patchText"),
        "bash": runs("command", "workdir"),
        **dict.fromkeys(("glob", "grep", "list", "lsp", "webfetch", "websearch", "skill"), writes_nothing),
        **dict.fromkeys(("task", "todowrite", "question"), writes_nothing),
    },
    shell="bash",
    has_failed=lambda response: isinstance(response, dict) and bool(response.get("exit")),
    listens_at=("tool.execute.after",),
    variable="OPENCODE_PID",
    session_variable=None,
    is_known_by_session=False,
    folder=".opencode",
    home_variable="XDG_CONFIG_HOME",
    home_layout=("~/.config", "opencode"),
    hooks=_plugin,
    server=Setting("opencode.json", ("mcp", "writeguard"), {"type": "local", "command": ["writeguard", "mcp"]}),
    writable_folders=None,
    faults=lambda root, home, load: (),
    on_windows="directly",
    applies_in_subfolders=True,
    advice="",
)
