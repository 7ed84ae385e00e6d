"""The contents of saved files, as a folder of git's loose objects.

Git can read them, and their ids are the ones that it gives to the same contents. They are written here, and not by
`git hash-object`, since a project needs no git, and one file that vanishes would end that command for all the others.
"""

import hashlib
import io
import os
import re
import stat
import zlib
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import BinaryIO

_CHUNK = 1 << 20


def id_of(content: bytes) -> str:
    return hashlib.sha1(_header(len(content)) + content, usedforsecurity=False).hexdigest()


def open_draft(name: str) -> BinaryIO:
    """Open a new file, replacing one that a kill has left. If a sandbox has left a link there, that isn't followed."""
    with suppress(FileNotFoundError):
        os.unlink(name)
    return open(name, "xb")


def _header(size: int) -> bytes:
    return b"blob %d\0" % size


class Objects:
    """One record's saved contents. Only the holder of that record's lock may write to them."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.bytes_written = 0

    def has(self, id: str) -> bool:
        with suppress(FileNotFoundError):
            return os.path.getsize(self.file_of(id)) > 0  # A power cut can leave a file empty.
        return False

    def file_of(self, id: str) -> str:
        return os.path.join(self.folder, id[:2], id[2:])

    def save(self, content: bytes) -> str:
        id = id_of(content)
        return id if self.has(id) else self._write(io.BytesIO(content), len(content))

    def save_file(self, name: str, status: os.stat_result) -> str:
        """Save a file's content, and return its id. A symlink is saved as its target's name."""
        if stat.S_ISLNK(status.st_mode):
            return self.save(os.fsencode(os.readlink(name)))
        with open(name, "rb") as file:
            return self.save(file.read()) if status.st_size <= _CHUNK else self._write(file, status.st_size)

    def size(self, id: str) -> int:
        return int(next(self._inflated(id, 64)).partition(b"\0")[0].removeprefix(b"blob "))

    def read(self, id: str) -> bytes:
        return b"".join(self._inflated(id, _CHUNK)).partition(b"\0")[2]

    def listing(self) -> Iterator[tuple[str, os.stat_result]]:
        for folder, _, names in os.walk(self.folder):
            for name in names:
                if re.fullmatch("[0-9a-f]{40}", id := os.path.basename(folder) + name):
                    yield id, os.stat(os.path.join(folder, name))

    def _write(self, source: BinaryIO, size: int) -> str:
        """Write an object. It gets its name only once it is whole, so a kill or a full disk leaves none cut short."""
        os.makedirs(self.folder, exist_ok=True)
        digest, deflater = hashlib.sha1(_header(size), usedforsecurity=False), zlib.compressobj(1)
        with open_draft(draft := os.path.join(self.folder, "draft")) as file:
            file.write(deflater.compress(_header(size)))
            left = size
            while left and (chunk := source.read(min(left, _CHUNK))):
                digest.update(chunk)
                file.write(deflater.compress(chunk))
                left -= len(chunk)
            file.write(deflater.flush())
            self.bytes_written += file.tell()
        if left:  # The file has shrunk meanwhile, so the header is wrong.
            source.seek(0)
            return self._write(source, size - left)
        os.makedirs(os.path.dirname(name := self.file_of(digest.hexdigest())), exist_ok=True)
        os.replace(draft, name)
        return digest.hexdigest()

    def _inflated(self, id: str, most: int) -> Iterator[bytes]:
        inflater = zlib.decompressobj()
        with open(name := self.file_of(id), "rb") as file, suppress(zlib.error):
            for chunk in iter(partial(file.read, _CHUNK), b""):
                while chunk:
                    yield inflater.decompress(chunk, most)
                    chunk = inflater.unconsumed_tail
            yield inflater.flush()
        if not inflater.eof:
            raise ValueError(f"The saved copy {name} is damaged.")
