"""Changing JSON that has comments or trailing commas, with those kept. It takes the extra `agents`."""

import json
import re
from typing import Any

import json5
from json5.dumper import ModelDumper
from json5.loader import ModelLoader


def parse(text: str) -> Any:
    return json5.loads(text)


def rewritten(text: str, old: dict[str, Any], new: dict[str, Any]) -> str:
    """Given a `text` that means `old`, return it with members taken out and added so that it means `new`."""
    document, indent = _model(text), re.search(r"(?m)^[ \t]+", text)
    _update(document.value, old, new, indent[0] if indent else "  ", "\n")
    dumper: Any = ModelDumper()
    return str(json5.dumps(document, dumper=dumper))


def _model(text: str) -> Any:
    return json5.loads(text, loader=ModelLoader())


def _update(node: Any, old: Any, new: Any, indent: str, line: str) -> None:
    """Change one object or array. `line` is the text that starts a line at its depth."""
    is_an_object = isinstance(old, dict)
    if len(node.values) != len(old):
        raise ValueError("it has a key twice")
    if node.values:  # The parser gives what comes before the first member to the brackets.
        _starts(node)[0].wsc_before[:0], node.leading_wsc = node.leading_wsc, []
    for number, member in reversed(list(enumerate(old))):
        if member not in new:
            _remove(node, number)
        elif is_an_object and isinstance(old[member], dict | list):
            _update(node.values[number], old[member], new[member], indent, line + indent)
    for member in new:
        if member not in old:
            value = json.dumps(new[member] if is_an_object else member, indent=indent, ensure_ascii=False)
            _append(
                node, json.dumps(member) if is_an_object else None, value.replace("\n", line + indent), indent, line
            )


def _append(node: Any, key: str | None, value: str, indent: str, line: str) -> None:
    added = _model(f"[{value}]" if key is None else f"{{{key}: {value}}}").value
    comments = _comments_in(_before_the_end(node))
    _before_the_end(node).clear()
    _starts(added)[0].wsc_before = [*comments, line + indent]
    if key is not None:
        node.keys += added.keys
    node.values += added.values
    _before_the_end(node).append(line)


def _remove(node: Any, number: int) -> None:
    """Take a member out. A comment before it may well be about the line above, so that stays."""
    comments = _comments_in(_starts(node)[number].wsc_before)
    after = node.values.pop(number).wsc_after
    if hasattr(node, "keys"):
        del node.keys[number]
    if not node.values and node.trailing_comma:
        after, node.trailing_comma = after + node.trailing_comma.wsc_after, None
    is_last = number == len(node.values)
    following = _before_the_end(node) if is_last else _starts(node)[number].wsc_before
    following[len(following) if is_last and not node.trailing_comma else 0 : 0] = comments + after


def _starts(node: Any) -> Any:
    """Return the first node of each member."""
    return node.keys if hasattr(node, "keys") else node.values


def _before_the_end(node: Any) -> Any:
    """Return the list of white space and comments that comes just before the closing bracket."""
    if node.trailing_comma:
        return node.trailing_comma.wsc_after
    return node.values[-1].wsc_after if node.values else node.leading_wsc


def _comments_in(gap: list[Any]) -> list[Any]:
    """Return the gap without the white space after its last comment."""
    return gap[:-1] if gap and isinstance(gap[-1], str) else list(gap)
