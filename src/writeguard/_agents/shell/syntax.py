"""From a command line to its simple commands, with their words still as they were typed."""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from ..effects import NoParser

if TYPE_CHECKING:
    from tree_sitter import Node

_LONGEST_LINE = 1_000_000  # This is in characters.
_MOST_HERE_DOCUMENTS = 2000  # The time that tree-sitter takes grows with the square of their number.

_PLAIN_WORD = r"""(?:[\w./=:,@%+*?~^-]|'[^']*'|"[^"$`\\]*")++"""
_PLAIN_COMMAND = rf" *([\w./-]++(?: +{_PLAIN_WORD})*?)(?: +2>(?:&1|/dev/null))? *(&&|\|\||\||;|\Z)"
_KEYWORDS = ("if", "for", "while", "until", "case", "select", "function")
_REDIRECTIONS = ("file_redirect", "heredoc_redirect", "herestring_redirect")


class Command(NamedTuple):
    words: list[str]
    outputs: list[tuple[str, str]]  # Each is a redirection's operator, such as `2>`, and its target.
    here_document: str | None = None  # This is `None` too if the shell would change the text.
    before: str = ""  # These two are the operators on either side, such as `&&`.
    after: str = ""
    is_captured: bool = False  # Its output doesn't reach the model.


# The commands of a line come in order, with these marks between them.
SUBSHELL, END_OF_SUBSHELL, NOT_UNDERSTOOD = "(", ")", "?"


def parsed(line: str) -> list[Command | str]:
    """Split a line into commands.

    A plain one is split without tree-sitter, which takes longer to load than a hook runs.
    """
    if len(line) > _LONGEST_LINE or line.count("<<") > _MOST_HERE_DOCUMENTS or "\0" in line:
        return [NOT_UNDERSTOOD]
    return split_plain_line(line) or parse_any_line(line)


def split_plain_line(line: str) -> list[Command | str]:
    """Return `[]` unless the line has only words, quotes around text, and the operators that join commands."""
    commands: list[Command | str] = []
    pattern, position, before = re.compile(_PLAIN_COMMAND), 0, ""
    while position < len(line):
        if (match := pattern.match(line, position)) is None:
            return []
        words = re.findall(_PLAIN_WORD, match[1])
        if words[0] in _KEYWORDS:
            return []
        commands.append(Command(words, [], before=before, after=match[2]))
        position, before = match.end(), match[2]
    return commands


def parse_any_line(line: str) -> list[Command | str]:
    try:
        import tree_sitter_bash
        from tree_sitter import Language, Parser
    except ImportError as error:
        raise NoParser from error
    tree = Parser(Language(tree_sitter_bash.language())).parse(line.encode(errors="replace"))
    commands: list[Command | str] = [NOT_UNDERSTOOD] if tree.root_node.has_error else []
    try:
        commands += _walk(tree.root_node, Command([], []))
    except RecursionError:
        commands.append(NOT_UNDERSTOOD)
    return commands


def _walk(node: "Node", context: Command) -> Iterator[Command | str]:
    """Yield a node's commands. `context` has what the statements around it add: operators, redirections and words."""
    if node.type in ("command", "redirected_statement"):
        yield from _statement(node, context)
    elif node.type in ("program", "list", "pipeline"):
        yield from _sequence(node.children, context)
    elif node.children:
        if context.outputs:
            yield Command([], context.outputs)
        is_a_substitution = node.type.endswith("_substitution")
        is_a_subshell = is_a_substitution or node.type == "subshell"
        # The model may never see what a loop, a branch or a substitution prints.
        inside = Command([], [], is_captured=node.type != "subshell" or context != Command([], []))
        yield from [SUBSHELL] if is_a_subshell else []
        yield from _sequence(node.children, inside)
        yield from [END_OF_SUBSHELL] if is_a_subshell else []


def _sequence(nodes: list["Node"], context: Command) -> Iterator[Command | str]:
    """Yield the commands of a list or pipeline.

    The grammar gives a redirection to the whole, but it is the last one's.
    """
    nodes = [node for node in nodes if node.type != "comment"]
    operators = [context.before, *("" if node.is_named else node.type for node in nodes), context.after]
    for number, node in enumerate(nodes):
        own = context if number == len(nodes) - 1 else Command([], [], is_captured=context.is_captured)
        yield from _walk(node, own._replace(before=operators[number], after=operators[number + 2]))


def _statement(node: "Node", context: Command) -> Iterator[Command | str]:
    own, later = context._replace(words=[], outputs=list(context.outputs)), list["Node"]()
    body = node.child_by_field_name("body")
    for child in node.named_children:
        if child != body:
            if child.type != "heredoc_redirect":
                yield from _walk(child, Command([], []))  # Substitutions in its words run first.
            own = _with_part(own, child, later)
    own = own._replace(words=own.words + context.words)
    yield from [own] if body is None else _walk(body, own)
    for rest in later:
        yield from _walk(rest, Command([], [], is_captured=True))


def _with_part(command: Command, node: "Node", later: list["Node"]) -> Command:
    """Add a word or a redirection. The grammar puts all that follows `<<END` on a line into that redirection."""
    if node.type == "file_redirect":
        operator = "".join(_text(part) for part in node.children if part.type == "file_descriptor" or not part.is_named)
        targets = list(map(_text, node.children_by_field_name("destination")))
        if ">" in operator and targets:
            command.outputs.append((operator, targets[0]))
        command.words.extend(targets[1:])
    elif node.type == "heredoc_redirect":
        start, *parts = node.named_children
        for part in parts:
            if part.type == "heredoc_body":
                is_literal = re.search(r"""['"\\]""", _text(start)) or not re.search(r"[$`\\]", _text(part))
                is_as_typed = is_literal and all(child.type != "<<-" for child in node.children)
                indent = " " * part.start_point.column  # The grammar leaves the first line's indent out.
                command = command._replace(here_document=indent + _text(part) if is_as_typed else None)
            if part.type in _REDIRECTIONS:
                command = _with_part(command, part, later)
            else:
                later.append(part)
    elif node.type not in ("variable_assignment", "herestring_redirect"):
        command.words.append(_text(node))
    return command


def _text(node: "Node") -> str:
    return (node.text or b"").decode(errors="replace")
