"""From the paths that a person or a model types to literal names."""

import glob
import os
import re
from collections.abc import Callable, Sequence
from itertools import islice

from .. import InvalidPath, LimitExceeded
from .._platform import IS_WINDOWS
from .._platform.file_names import native
from .._values.arguments import MAX_PATHS
from .._values.file_paths import LiteralName
from .._values.styles import path_text
from .._values.text import counted, excerpt


class Typed:
    """Reads names as a shell would in `folder`. `remark` is told what each pattern stood for."""

    def __init__(self, remark: Callable[[str], object], folder: str = os.curdir) -> None:
        self._remark = remark
        self._folder = folder

    def names(self, texts: Sequence[str]) -> list[LiteralName]:
        names = list(islice((name for text in texts for name in self._expand(text)), MAX_PATHS + 1))
        if len(names) > MAX_PATHS:
            raise LimitExceeded("paths_per_call", MAX_PATHS)
        return list(map(LiteralName, names))

    def _expand(self, text: str) -> list[str]:
        if not path_text(text):
            raise InvalidPath(text, "is empty. Write '.' for this folder.")
        folder, rest = os.path.abspath(self._folder), native(text)
        first = re.split(r"[/\\]", text)[0]
        if not os.path.lexists(os.path.join(folder, first)):
            if first == "~":
                folder, rest = os.path.expanduser("~"), text[2:].lstrip("/" + os.sep)
            elif re.fullmatch(r"(?i)file:.*|[a-z]:", first) and not IS_WINDOWS:
                raise InvalidPath(text, "is a URL or a Windows path. Write the file's path on this machine.")
        wild = re.match(r".*[*?][^/]*", rest, re.DOTALL)
        if wild is None or os.path.lexists(os.path.join(folder, wild[0])):
            _refuse_a_slip(text, folder, rest)
            return [os.path.join(folder, rest)]
        # Brackets stay plain, as in app/[id]/*.tsx. A folder stands for all beneath it, so nothing there is listed.
        pattern = re.sub(r"(^|/)\*\*/*$", r"\1.", rest).replace("[", "[[]")
        matches = sorted(islice(glob.iglob(pattern, root_dir=folder, recursive=True), MAX_PATHS + 1))
        if not matches:
            raise InvalidPath(text, "is a pattern, and no file matches it. Name the file, or its folder.")
        if len(matches) <= MAX_PATHS:  # With more, it hasn't counted them all, and the call is refused anyway.
            count = counted(len(matches), "path")
            self._remark(f"{excerpt(text)} is a pattern. It stands for what it matches now: {count}.")
        return [os.path.join(folder, match) for match in matches]


def _refuse_a_slip(text: str, folder: str, name: str) -> None:
    """Refuse what looks like a typing mistake. Taken for the name of a new file, it would be free whatever is held."""

    def exists(name: str) -> bool:
        return os.path.lexists(os.path.join(folder, name))

    if exists(name):
        return
    parts = re.split(r"[\s,;]+", name.strip())
    if re.search(r"[\n\r]", name.strip()) or (len(parts) > 1 and all(part and exists(part) for part in parts)):
        raise InvalidPath(text, "is several names in one. Pass each by itself.")
    if name != name.strip():
        raise InvalidPath(text, "begins or ends with white space, and no file has that name. Take that away.")
    if name[0] == name[-1] and name[0] in "'\"`":
        raise InvalidPath(text, "has quotes around it, and no file has that name. Take them away.")
