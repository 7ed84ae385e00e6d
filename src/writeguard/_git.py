"""Finding a checkout's folders, and running git there.

Finding reads the files that git documents, since starting git is slow. A coding agent's hook uses this module at every
tool call, so it works on strings and loads neither `pathlib` nor the guard.
"""

import os
from collections.abc import Iterator

from ._platform.processes import output_of

ROOT_VARIABLE, TABLE_VARIABLE = "WRITEGUARD_ROOT", "WRITEGUARD_TABLE"
SHARES_WORK_TREES = "share-worktrees"  # This is one of `init`'s notes. Each other note is the name of a coding agent.


def folders_up(folder: str) -> Iterator[str]:
    """Yield an absolute folder, and then each folder above it."""
    yield folder
    while (above := os.path.dirname(folder)) != folder:
        yield (folder := above)


def work_tree_around(folder: str) -> str | None:
    """Return the top of the work tree that `folder` lies in, or for a submodule, of its outermost superproject."""
    tops = [top for top in folders_up(folder) if own_folder(top) is not None or is_cut_off(top)]
    if not tops:
        return _explicit_work_tree_around(folder)
    if is_cut_off(tops[0]):
        return tops[0]
    while len(tops) > 1 and git(tops[0], "rev-parse", "--show-superproject-working-tree"):
        del tops[0]
    return tops[0]


def _explicit_work_tree_around(folder: str) -> str | None:
    """Find a work tree with no `.git`, which `GIT_DIR` or `core.worktree` makes the working folder's."""
    try:
        if not os.environ.get("GIT_DIR") and own_folder(os.getcwd()) is None:
            return None
    except FileNotFoundError:
        return None
    output = git_or_none(folder_of_the_commit(), "rev-parse", "--show-toplevel", as_a_hook=True)
    return top if output is not None and (top := as_folder(output)) in folders_up(folder) else None


def folder_of_the_commit() -> str:
    """Return where one of git's hooks should run git. With `GIT_DIR` set, git takes any folder for the top."""
    here, stated = os.getcwd(), os.environ.get("GIT_DIR")
    return next((top for top in folders_up(here) if stated and _is_the_top_for(top, stated)), here)


def _is_the_top_for(top: str, git_folder: str) -> bool:
    """Return whether this is the top of a work tree with no `.git`, which shows in the folder of its table."""
    if (own := own_folder(top)) is None:
        return os.path.isdir(os.path.join(top, ".writeguard"))
    return own == os.path.realpath(os.path.join(top, git_folder))


def own_folder(top: str) -> str | None:
    """Return git's folder for one work tree, or `None` if `top` isn't the top of one."""
    folder = os.path.join(top, ".git")
    if os.path.isfile(folder):
        folder = os.path.join(top, _first_line(folder).removeprefix("gitdir: "))
    return os.path.realpath(folder) if os.path.lexists(os.path.join(folder, "HEAD")) else None


def common_folder(top: str) -> str | None:
    """Return the folder that all work trees of a repository share, or `None` if `top` isn't the top of one."""
    if (folder := own_folder(top)) is not None and os.path.isfile(pointer := os.path.join(folder, "commondir")):
        return os.path.realpath(os.path.join(folder, _first_line(pointer)))
    return folder


def data_folder(top: str) -> str:
    """Return where writeguard keeps what belongs to the whole repository. Nothing in git's folder gets committed."""
    common = common_folder(top)
    return os.path.join(top, ".writeguard") if common is None else os.path.join(common, "writeguard")


def init_notes(top: str) -> set[str]:
    """Return what `init` has noted for this repository. Each note is an empty file."""
    try:
        return set(os.listdir(os.path.join(data_folder(top), "init")))
    except (FileNotFoundError, NotADirectoryError):
        return set()


def shares_work_trees(top: str) -> bool:
    return not (notes := init_notes(top)) or SHARES_WORK_TREES in notes


def has_other_work_trees(top: str) -> bool:
    return (common := common_folder(top)) is not None and os.path.isdir(os.path.join(common, "worktrees"))


def work_trees(top: str) -> list[str]:
    lines = os.fsdecode(git(top, "worktree", "list", "--porcelain")).split("\n")
    return [os.path.normpath(line.removeprefix("worktree ")) for line in lines if line.startswith("worktree ")]


def is_cut_off(top: str) -> bool:
    """Return whether this is the top of a work tree whose git folder can't be read, as in a container that lacks it."""
    entry = os.path.join(top, ".git")
    if os.path.isfile(entry):
        return _first_line(entry).startswith("gitdir: ") and common_folder(top) is None
    return os.path.isdir(entry) and not os.access(entry, os.X_OK)


def git(
    folder: str, *arguments: str, given: bytes = b"", fine: tuple[int, ...] = (0,), as_a_hook: bool = False
) -> bytes:
    """Return git's output. `given` is its input, and an exit status that isn't `fine` raises `StateError`."""
    import subprocess

    try:
        command, environment = _command(folder, arguments, as_a_hook)
        result = subprocess.run(command, input=given, env=environment, capture_output=True)
        if result.returncode in fine:
            return result.stdout
        problem = f"git failed in {folder}: {_first_of(result.stderr)}"
    except OSError as error:
        problem = f"Can't run git in {folder}: {error.strerror or error}."
    from ._values.errors import StateError

    raise StateError(problem)


def git_or_none(folder: str, *arguments: str, as_a_hook: bool = False) -> bytes | None:
    status, output = git_and_status(folder, *arguments, as_a_hook=as_a_hook)
    return output if status == 0 else None


def git_and_status(folder: str, *arguments: str, as_a_hook: bool = False) -> tuple[int | None, bytes]:
    """Return git's exit status and its output. The status is `None` if git isn't installed."""
    try:
        return output_of(*_command(folder, arguments, as_a_hook))
    except FileNotFoundError:
        return None, b""


def _command(folder: str, arguments: tuple[str, ...], as_a_hook: bool) -> tuple[list[str], dict[str, str]]:
    # Git tells its hooks which repository and index they are about. That mustn't reach a question about another.
    told = () if as_a_hook else ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR")
    environment = {name: value for name, value in os.environ.items() if name not in told}
    # A question may be asked before the user has allowed the command that it is about, so it starts and locks nothing.
    environment["GIT_ALLOW_PROTOCOL"] = "none"
    start = ["git", "-C", folder, "--no-optional-locks"]
    settings = ["core.fsmonitor=false", f"core.hooksPath={os.devnull}"]
    # The user's own values for these would change which files git lists.
    settings += "diff.relative=false", "log.diffMerges=separate"
    if not as_a_hook and _is_another_repository(folder):
        settings += _without_filters(start, environment)
    return [*start, *(word for setting in settings for word in ("-c", setting)), *arguments], environment


def _is_another_repository(folder: str) -> bool:
    """Return whether its git folder lies outside that of the project in which the agent or this command started."""

    def common_around(folder: str) -> str | None:
        return next(filter(None, map(common_folder, folders_up(os.path.realpath(folder)))), None)

    try:
        project, other = common_around(os.environ.get("CLAUDE_PROJECT_DIR") or os.curdir), common_around(folder)
    except FileNotFoundError:
        return True
    return project is None or other is None or project not in folders_up(other)


def _without_filters(start: list[str], environment: dict[str, str]) -> list[str]:
    """Return the settings that turn off a repository's own filters, which are programs that `git status` runs.

    An agent's sandbox may make a repository and write its settings, and a hook runs outside that sandbox.
    """
    _, output = output_of(
        [*start, "config", "-z", "--show-scope", "--name-only", "--get-regexp", "^filter"], environment
    )
    fields = os.fsdecode(output).split("\0")
    keys = [key for scope, key in zip(fields[::2], fields[1::2], strict=False) if scope not in ("system", "global")]
    if any("=" in key for key in keys):
        raise PermissionError(f"The repository at {start[2]} has a filter that can't be turned off")
    return [f"{key}=" for key in keys]


def as_folder(output: bytes) -> str:
    return os.path.normpath(os.fsdecode(output).removesuffix("\n"))


def _first_line(file: str) -> str:
    with open(file, "rb") as lines:
        return _first_of(lines.readline())


def _first_of(lines: bytes) -> str:
    return os.fsdecode(lines).partition("\n")[0].rstrip("\r")
