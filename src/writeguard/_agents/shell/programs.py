"""The programs whose reads and writes can be told from their arguments.

This only lets the hook refuse a loss beforehand, and skip its work around a plain read. Whatever a line does that isn't
foreseen here is found by looking at the files afterwards.
"""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice

from ..._git import git_or_none, work_tree_around
from ..effects import ALL_LINES, Effects, GitCommand, Write
from .syntax import END_OF_SUBSHELL, NOT_UNDERSTOOD, SUBSHELL, Command, parsed
from .words import UNKNOWN, Arguments, Expander, Match, place, text_of

_Writes = Iterator[tuple[str, Write]]

_MOST_COPIED = 10_000
_LARGEST_READ = 1 << 20  # The content of a larger file that is copied counts as unknown.
_LONGEST_NAME = 4096
_DEEPEST = 5  # Shells within shells are followed this deep.
_SED_SCRIPTS = ("-e", "--expression", "-f", "--file")

# A program in any other folder may be the project's own, as `script/test` is. There only git is known by its name.
_SYSTEM_FOLDERS = ("", "/bin", "/usr/bin", "/usr/local/bin", "/opt/homebrew/bin")
# These run the rest of their words as a command. Each has its options that take a value.
_WRAPPERS = {
    "command": (),
    "env": ("-u", "--unset"),
    "exec": ("-a",),
    "nice": ("-n", "--adjustment"),
    "nohup": (),
    "stdbuf": ("-i", "-o", "-e"),
    "sudo": ("-u", "--user", "-g", "--group"),
    "time": ("-f", "--format"),
    "timeout": ("-s", "--signal", "-k", "--kill-after"),
}
# These write no file. Each has a pattern for the arguments with which it may do so after all.
_READERS = {
    **dict.fromkeys(("[", "basename", "cat", "cd", "cmp", "cut", "date", "diff", "dirname", "du", "echo"), None),
    **dict.fromkeys(("false", "grep", "head", "jq", "ls", "nl", "printf", "pwd", "realpath", "sleep"), None),
    **dict.fromkeys(("stat", "tail", "test", "tr", "true", "wc", "which"), None),
    "find": r"-(delete|exec|ok|fprint|fls)",
    "git": r"--(ou|ext-diff|open-files)|-O",
    "rg": r"--(pre|hostname-bin)",
    "sort": r"-\w*o|--(o|comp)",
}
_GIT_READERS = ("blame", "describe", "diff", "grep", "log", "ls-files", "ls-tree", "rev-parse", "show", "status")
_GIT_WRITERS = {"add", "checkout", "cherry-pick", "clean", "commit", "merge", "mv", "pull", "rebase", "reset"}
_GIT_WRITERS |= {"restore", "revert", "rm", "stage", "stash", "switch"}


def effects_of(line: str, folder: str) -> Effects:
    reader = _Reader()
    reader.read(line, folder, 0)
    return reader.effects


class _Reader:
    def __init__(self) -> None:
        self.effects = Effects()
        self._expander = Expander()

    def read(self, line: str, folder: str, depth: int) -> None:
        folders = [folder]
        piped: dict[str, int] = {}  # These files' text is on its way through a pipeline.
        for command in parsed(line) if depth < _DEEPEST else [NOT_UNDERSTOOD]:
            if isinstance(command, Command):
                program, words = _unwrapped(command.words)
                is_redirected = self._add_outputs(command, program, words, folders[-1])
                self._add_program(program, words, folders[-1], depth)
                is_shown = not (is_redirected or command.is_captured or command.before == "||")
                piped = self._printed(program, words, folders[-1], piped) if is_shown else {}
                if command.after not in ("|", "|&"):
                    self.effects.reads |= piped
                    piped = {}
                if program in ("cd", "pushd", "popd"):
                    folders[-1] = self._folder_after(command, words, folders[-1], line)
            elif command == SUBSHELL:
                folders.append(folders[-1])
            elif command == END_OF_SUBSHELL:
                folders.pop()
            else:
                self.effects.may_write = True

    def _add_outputs(self, command: Command, program: str, words: list[str], folder: str) -> bool:
        """Add the command's redirections as writes. Return whether its standard output is redirected."""
        is_redirected = False
        for operator, word in command.outputs:
            target = self._expander.expand([word], folder)[0]
            if operator.endswith("&") and not target.strip("0123456789-"):
                continue
            is_stdout = operator[0] in ">&1"
            is_redirected |= is_stdout
            text = command.here_document if is_stdout and program == "cat" and not words else None
            if ">>" in operator:
                self._add(place(folder, target), Write("change", is_a_redirection=text is None))
            else:
                content = None if text is None else text.encode()
                self._add(place(folder, target), Write("overwrite", content, is_a_redirection=text is None))
        return is_redirected

    def _add(self, name: str | None, write: Write) -> None:
        if name is None:
            self.effects.may_write = True
        elif not name.startswith(("/dev/", "/proc/")) or name.startswith("/dev/shm/"):
            self.effects.add(name, write)

    def _add_program(self, program: str, words: list[str], folder: str, depth: int) -> None:
        texts = list(map(text_of, words))
        if program in ("sh", "bash", "zsh", "dash") and (shell := Arguments(texts, ("-o",))).has("-c"):
            self.read("".join(shell.operands[:1]), folder, depth + 1)
        elif program == "git":
            self._add_git(self._expander.expand(words, folder), folder, depth)
        elif program and not _only_reads(program, texts):
            is_first, self.effects.may_write = not self.effects.may_write, True
            if program in _WRITERS:
                for name, write in _WRITERS[program](self._expander.expand(words, folder), folder):
                    # An earlier command of the line may yet change what is to be copied.
                    self._add(name, write if is_first else write._replace(content=None))
            else:
                self._mention(texts, folder)

    def _mention(self, words: list[str], folder: str) -> None:
        self.effects.mentions += (name for name in _places(folder, words) if os.path.lexists(name))

    def _add_git(self, words: list[str], folder: str, depth: int) -> None:
        rest, settings, name = iter(words), [], ""
        for word in rest:
            if word == "-C":
                folder = place(folder, next(rest, "")) or UNKNOWN
            elif word == "-c":
                settings.append(next(rest, ""))
            elif word.startswith(("--git-dir", "--work-tree")):
                folder = UNKNOWN
            elif not word.startswith("-"):
                name = word
                break
        arguments = list(rest)
        if name in _GIT_READERS and not settings and _only_reads("git", arguments):
            return
        self.effects.may_write = True
        if UNKNOWN in folder:
            return
        self._mention([".", *arguments], folder)
        if name in _GIT_WRITERS:
            self.effects.git.append(GitCommand(folder, name, arguments, settings))
        elif re.fullmatch(r"\w[\w-]*", name) and (alias := git_or_none(folder, "config", f"alias.{name}")):
            import shlex

            line = f"{os.fsdecode(alias).strip()} {shlex.join(word for word in arguments if word != UNKNOWN)}"
            if line.startswith("!"):  # Git gives such an alias to the shell, at the top of the work tree.
                self.read(line[1:], work_tree_around(os.path.abspath(folder)) or folder, depth + 1)
            else:
                self.read(f"git {line}", folder, depth + 1)

    def _printed(self, program: str, words: list[str], folder: str, piped: dict[str, int]) -> dict[str, int]:
        """Return the files that the command prints from their first line on, and how many lines of each."""
        if program not in ("cat", "nl", "head", "sed"):
            return {}
        # `head -20` is short for `head -n 20`.
        expanded = [re.sub(r"^-(?=\d+$)", "-n", word) for word in self._expander.expand(words, folder)]
        valued = {"head": ("-n", "--lines"), "nl": ("-b", "-n", "-s", "-v", "-w", "-i")}.get(program, ())
        files, most = (arguments := Arguments(expanded, valued)).operands, ALL_LINES
        if program == "head":
            count = "".join(arguments.values("-n", "--lines")) or "10"
            most = int(count) if re.fullmatch(r"[0-9]{1,9}", count) and not arguments.has("-c", "--bytes") else 0
        elif program == "sed":
            last = re.fullmatch(r"1,([0-9]{1,9}|\$)p", "".join(files[:1])) if arguments.has("-n") else None
            files, most = files[1:], 0 if last is None else ALL_LINES if last[1] == "$" else int(last[1])
        names = piped | dict.fromkeys(_places(folder, files), ALL_LINES)
        return {name: min(lines, most) for name, lines in names.items() if most}

    def _folder_after(self, command: Command, words: list[str], folder: str, line: str) -> str:
        operands = Arguments(self._expander.expand(words, folder)).operands
        if not operands or (target := place(folder, operands[0])) is None or len(target) > _LONGEST_NAME:
            return UNKNOWN
        # If there is no such folder, the line goes on where it was, unless an earlier command is about to make it.
        name = os.path.basename(operands[0].rstrip("/"))
        if os.path.isdir(target) or command.after in ("&&", "||") or line.find(name) != line.rfind(name):
            self.effects.mentions.append(target)
            return os.path.normpath(target)
        return folder


def _unwrapped(words: list[str]) -> tuple[str, list[str]]:
    """Return the program that the command runs in the end, and its words."""
    rest = iter(words)
    valued: tuple[str, ...] | None = None
    for text in map(text_of, rest):
        # Skip an option, an assignment or a span of time.
        if valued is not None and re.match(r"-|\w+=|[\d.]+[smhd]?$", text):
            if text in valued:
                next(rest, None)
        else:
            folder, name = os.path.split(text)
            program = name if folder in _SYSTEM_FOLDERS or name == "git" else text
            if (valued := _WRAPPERS.get(program)) is None:
                return program, list(rest)
    return "", []


def _only_reads(program: str, words: list[str]) -> bool:
    if program == "sed":  # A script can write files too, so only one that prints a range of lines counts.
        return (
            words[:1] == ["-n"] and bool(re.fullmatch(r"[\d,$]+p", "".join(words[1:2]))) and _has_none(words[2:], "-")
        )
    return program in _READERS and ((writing := _READERS[program]) is None or _has_none(words, writing))


def _has_none(words: list[str], pattern: str) -> bool:
    return not any(word == UNKNOWN or re.match(pattern, word) for word in words)


def _tee(words: list[str], folder: str) -> _Writes:
    arguments = Arguments(words)
    write = Write("change" if arguments.has("-a", "--append") else "overwrite", is_a_redirection=True)
    return ((name, write) for name in _places(folder, arguments.operands))


def _sed(words: list[str], folder: str) -> _Writes:
    # The suffix in `-i.bak` isn't a run of options.
    arguments = Arguments([re.sub(r"^(-[nErsuz]*i).*", r"\1", word) for word in words], _SED_SCRIPTS)
    operands = list(filter(None, arguments.operands))  # On macOS, it is `-i ''`.
    files = operands if arguments.has(*_SED_SCRIPTS) else operands[1:]
    names = _places(folder, files) if arguments.has("-i", "--in-place") else []
    return ((name, Write("change")) for name in names if os.path.isfile(name))


def _rm(words: list[str], folder: str) -> _Writes:
    arguments = Arguments(words)
    for name in _places(folder, arguments.operands):
        if os.path.isfile(name) or (os.path.isdir(name) and arguments.has("-r", "-R", "--recursive")):
            yield name, Write("remove", is_by_pattern=isinstance(name, Match))


def _mv(words: list[str], folder: str) -> _Writes:
    for source, target in _transfers(words, folder):
        if source and os.path.lexists(source):
            yield source, Write("change")
        if target:
            yield target, _copy(source, target)


def _cp(words: list[str], folder: str) -> _Writes:
    for source, target in _transfers(words, folder):
        if source and target and os.path.isdir(source) and os.path.isdir(target):  # The rest of that folder stays.
            files = (os.path.join(inner, name) for inner, _, names in os.walk(source) for name in names)
            names = [os.path.join(target, os.path.relpath(file, source)) for file in islice(files, _MOST_COPIED)]
            if len(names) < _MOST_COPIED:
                yield from ((name, Write("overwrite")) for name in names)
            else:
                yield target, Write("change")
        elif target:
            yield target, _copy(source, target)


def _copy(source: str | None, target: str) -> Write:
    with suppress(OSError):
        if source and os.path.isfile(target) and os.path.isfile(source) and os.path.getsize(source) <= _LARGEST_READ:
            with open(source, "rb") as file:
                return Write("overwrite", file.read())
    return Write("overwrite")


def _transfers(words: list[str], folder: str) -> Iterator[tuple[str | None, str | None]]:
    """Yield each source of `cp` or `mv`, with where it ends up."""
    arguments = Arguments(words, ("-t", "--target-directory", "-S", "--suffix"))
    names = arguments.operands + arguments.values("-t", "--target-directory")
    sources, into = names[:-1], "".join(names[-1:])
    for source in sources:
        target = place(folder, into)
        if target and (os.path.isdir(target) or into.endswith("/")) and not arguments.has("-T"):
            target = place(target, os.path.basename(source.rstrip("/")))
        if not (target and arguments.has("-n", "--no-clobber") and os.path.isfile(target)):
            yield place(folder, source), target


def _cmdlet(write: Write) -> Callable[[list[str], str], _Writes]:
    """Describe one of PowerShell's commands. They take their file by an option, or else as the first operand."""

    def writes(words: list[str], folder: str) -> _Writes:
        options = (
            number for number, word in enumerate(words) if word.lower() in ("-path", "-literalpath", "-filepath")
        )
        operands = [word for word in words[next(options, 0) :] if not word.startswith("-")]
        return ((name, write) for name in _places(folder, operands[:1]))

    return writes


def _places(folder: str, words: list[str]) -> list[str]:
    return [name for word in words if (name := place(folder, word)) is not None]


_WRITERS: dict[str, Callable[[list[str], str], _Writes]] = {
    "tee": _tee,
    "sed": _sed,
    "rm": _rm,
    "mv": _mv,
    "cp": _cp,
    "Remove-Item": _cmdlet(Write("remove")),
    "Add-Content": _cmdlet(Write("change")),
    "Set-Content": _cmdlet(Write("overwrite")),
    "Clear-Content": _cmdlet(Write("overwrite")),
}
