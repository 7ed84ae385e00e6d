"""The several names that a system may have for one file."""

import os
import posixpath
import re
import sys
from contextlib import suppress

if sys.platform == "win32":

    def native(name: str) -> str:
        r"""With a drive letter in place of Git Bash's `/c/` or Cygwin's `/cygdrive/c/`, and without `\\?\`."""
        if long := re.match(r"[\\/]{2}[?.][\\/](?:(UNC[\\/])|(?=[A-Za-z]:))", name):
            return ("\\\\" if long[1] else "") + name[long.end() :]
        if (drive := re.match(r"(?:/cygdrive)?/([A-Za-z])(?:/|$)", name)) and os.path.isdir(f"{drive[1]}:/"):
            return f"{drive[1].upper()}:/{name[drive.end() :]}"
        return name

    def as_the_system_reads(text: str) -> str:
        """Return the name as Windows reads it: without `..`, and without the dots and spaces that end a part."""
        if "*" in text:  # No name can have a star there, and the caller refuses it as a pattern.
            return text
        return "/".join(name.rstrip(". ") or name for name in posixpath.normpath(text).split("/"))

    def without_other_aliases(name: str) -> str:
        """Resolve junctions and short names, which `islink` doesn't see."""
        last, real = name, native(os.path.realpath(name))
        # `realpath` opens the file and then asks for its name, which is wrong if a folder above is renamed in between.
        while os.path.normcase(real) != os.path.normcase(last):
            last, real = real, native(os.path.realpath(name))
        return real

else:

    def native(name: str) -> str:
        return name

    as_the_system_reads = without_other_aliases = native


def real_name(name: str) -> str:
    """Return the one name of a file: with no symlink in it, and spelled as on the disk if that ignores case."""
    real = os.path.realpath(name)
    if sys.platform == "win32" or not (_may_ignore_case(real) or (sys.platform == "darwin" and not real.isascii())):
        return native(real)
    import unicodedata

    def folded(text: str) -> str:
        return unicodedata.normalize("NFD", text).casefold()

    place = "/"
    for part in real.split("/")[1:]:
        with suppress(OSError):
            if os.path.lexists(os.path.join(place, part)) and part not in (entries := os.listdir(place)):
                part = next((entry for entry in entries if folded(entry) == folded(part)), part)
        place = os.path.join(place, part)
    # macOS opens either form of an accented letter, and git reports the composed one there.
    return unicodedata.normalize("NFC", place) if sys.platform == "darwin" else place


def _may_ignore_case(name: str) -> bool:
    """Return whether the last part of the name that exists is also found in the other case."""
    while not os.path.lexists(name):
        name = os.path.dirname(name)
    folder, last = os.path.split(name)
    return os.path.lexists(os.path.join(folder, last.swapcase()))


def name_in(folder: str, name: str) -> str:
    return os.path.join(folder, native(name))
