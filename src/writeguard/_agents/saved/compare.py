"""Whether a new version of a file still has a change.

A diff can't tell that, since a formatter rewrites a change's lines and keeps the change. So versions are compared by
what they have more or less of: lines, pairs of neighbouring lines, words, and phrases of a few words. Pairs and phrases
show that a place reads as it did before, and words and phrases survive formatting. Counting takes time in proportion to
the file, and needs no git.
"""

import re
from collections import Counter
from functools import cached_property
from itertools import compress, pairwise

from .objects import Objects
from .record import Content, FileChange

_LARGEST_READ = 64 << 20
_LARGEST_TEXT = 2 << 20
_FEW_LINES = 50
_PHRASE = 5  # A phrase has this many words.
# A formatter adds and removes white space, quotes, commas, semicolons, parentheses and backslashes at will.
_WORD = rb"""[\w\x80-\xff]+|[^\w\s,;()'"\\]"""


class Version:
    """The content of a file, which is `None` if there is no file."""

    def __init__(self, id: Content, data: bytes) -> None:
        self.id, self.data = id, data
        self.is_text = len(data) <= _LARGEST_TEXT and b"\0" not in data

    @cached_property
    def _in_order(self) -> list[bytes]:
        return [line for line in map(bytes.rstrip, self.data.split(b"\n")) if line]

    @cached_property
    def lines(self) -> Counter[bytes]:
        return Counter(self._in_order)

    @cached_property
    def pairs(self) -> Counter[tuple[bytes, bytes]]:
        return Counter(pairwise([b"", *self._in_order, b""]))

    @cached_property
    def _words_in_order(self) -> list[bytes]:
        return re.findall(_WORD, self.data) if self.is_text else self._in_order

    @cached_property
    def words(self) -> Counter[bytes]:
        return Counter(self._words_in_order)

    @cached_property
    def phrases(self) -> Counter[tuple[bytes, ...]]:
        padded = [b""] * _PHRASE + self._words_in_order + [b""] * _PHRASE
        return Counter(zip(*(padded[start:] for start in range(_PHRASE)), strict=False))


class Comparer:
    """Compares versions of files. It keeps all that it has read, so use one for only a few files."""

    def __init__(self, objects: Objects) -> None:
        self._objects = objects
        self._versions: dict[Content, Version] = {None: Version(None, b"")}

    def version(self, id: Content, data: bytes | None = None) -> Version:
        """Return a version by its id, or from `data` if it isn't saved. A huge or unreadable one equals only itself."""
        if id is not None and id not in self._versions:
            try:
                if data is None and self._objects.size(id) <= _LARGEST_READ:
                    data = self._objects.read(id)
            except (FileNotFoundError, ValueError):
                data = None
            self._versions[id] = Version(id, b"\0" + id.encode() if data is None else data)
        return self._versions[id]

    def undone(self, changes: list[FileChange], old: Content, new: Content) -> list[FileChange]:
        """Return the changes that going from `old` to `new` undoes, wholly or in part."""
        if new is None:
            return [change for change in changes if change.after is not None]
        for number, change in enumerate(changes):
            if change.before == new:
                return changes[number:]
        if not changes or old is None:
            return [change for change in changes if change.after is None]
        if not (self.version(old).is_text and self.version(new).is_text):
            return changes if self.is_mostly_replaced(old, new) else []
        return [change for change in changes if self.is_reverted(change, old, new) or self._is_cut(change, old, new)]

    def touching(self, changes: list[FileChange], old: Content, new: Content) -> list[FileChange]:
        """Return the changes that involve a line of a small edit.

        Searching for a few lines is quicker than counting all.
        """
        earlier, later = self.version(old), self.version(new)
        if len(lines := (earlier.lines - later.lines) + (later.lines - earlier.lines)) > _FEW_LINES:
            return changes
        versions = [(self.version(change.before).data, self.version(change.after).data) for change in changes]
        is_touched = (any(before.count(line) != after.count(line) for line in lines) for before, after in versions)
        return list(compress(changes, is_touched))

    def is_reverted(self, change: FileChange, old: Content, new: Content) -> bool:
        """Return whether some place that the change touched reads again as it did before."""
        before, after, earlier, later = map(self.version, (change.before, change.after, old, new))
        if before.id == new:
            return True
        has_lost_words = (earlier.words - later.words) & (after.words - before.words)
        has_old_words = (later.words - earlier.words) & (before.words - after.words)
        has_old_lines = (later.lines - earlier.lines) & (before.lines - after.lines)
        if has_lost_words or (has_old_words and has_old_lines):
            reads_as_before = (later.phrases - earlier.phrases) & (before.phrases - after.phrases)
            is_only_added_to = not (earlier.phrases - later.phrases) & (after.phrases - before.phrases)
            if reads_as_before and (has_lost_words or not is_only_added_to):
                return True
        # The change may have only moved or indented lines. A formatter that takes it back changes other lines too.
        back, gone = later.pairs - earlier.pairs, earlier.pairs - later.pairs
        return bool(back) and back <= before.pairs - after.pairs and gone <= after.pairs - before.pairs

    def _is_cut(self, change: FileChange, old: Content, new: Content) -> bool:
        """Return whether a line of the change is gone with nearly all its words, or went with most of the file."""
        before, after, earlier, later = map(self.version, (change.before, change.after, old, new))
        if not (gone := (earlier.lines - later.lines) & (after.lines - before.lines)):
            return False
        lost = earlier.words - later.words
        if self.is_mostly_replaced(old, new):
            return True
        for line in gone:
            words = {word for word in re.findall(_WORD, line) if len(word) > 1 or word.isalnum()}
            # If only one word is lost, that is a rename.
            if (count := len(words & lost.keys())) > 1 and count * 3 > len(words) * 2:
                return True
        return False

    def is_mostly_replaced(self, old: Content, new: Content) -> bool:
        earlier, later = self.version(old), self.version(new)
        had, has = (earlier.words, later.words) if later.is_text else (earlier.lines, later.lines)
        if earlier.is_text and had.total() > 1 and len(had - has) == 1 and has.total() >= had.total():
            return False  # One word has been renamed, however often the file has it.
        return _bytes_in(had - has) * 2 > _bytes_in(had)

    def is_only_layout(self, old: Content, new: Content) -> bool:
        return None not in (old, new) and self.version(old).words == self.version(new).words

    def is_left(self, change: FileChange, content: Content) -> bool:
        """Return whether anything of the change is still there."""
        before, after, now = map(self.version, (change.before, change.after, content))
        if content is None or change.after is None or content == change.before:
            return content == change.after
        if added := after.lines - before.lines:
            return bool(added & (now.lines - before.lines))
        return bool((before.lines - after.lines) & (before.lines - now.lines))

    def missing(self, changes: list[FileChange], whole: Content, other: Content) -> list[FileChange]:
        """Return those of the changes that `other` doesn't have in full. `whole` is a version that has them all."""
        if other == whole:
            return []
        ends = [number + 1 for number, change in enumerate(changes) if change.after == other]
        return [change for change in changes[max(ends, default=0) :] if not self._has(change, whole, other)]

    def _has(self, change: FileChange, whole: Content, other: Content) -> bool:
        before, after, reference, now = map(self.version, (change.before, change.after, whole, other))
        if other in (None, change.before) or change.after is None:
            return False
        added, removed = after.lines - before.lines, before.lines - after.lines
        if not added and not removed:
            return not (after.pairs - before.pairs) - now.pairs
        if not added & (after.lines - now.lines) and not removed & (now.lines - after.lines):
            return True
        # Later changes or a formatter may have rewritten its lines. Then its words tell.
        if not (words := (after.words - before.words) & reference.words):
            return not self.is_left(change, whole)
        return not words & (reference.words - now.words) and not removed & (now.lines - reference.lines)

    def drops(self, seen: Content, current: Content, new: Version | None, own: list[FileChange]) -> bool:
        """Return whether writing `new` takes back any of what happened between `seen` and `current`.

        `new` is `None` if it isn't known. This is stricter than `undone`, since an agent can't mean to rewrite a line
        that it hasn't seen.
        """
        earlier, now = self.version(seen), self.version(current)
        if seen == current or (new is not None and new.id == current):
            return False
        if current is None or not (earlier.is_text and now.is_text):
            return True
        difference = Counter(now.lines)
        difference.subtract(earlier.lines)
        if not any(difference.values()):  # Lines have only been moved.
            moved = now.pairs - earlier.pairs
            return bool(moved if new is None else moved - new.pairs)
        for change in own:
            difference.subtract(self.version(change.after).lines)
            difference.update(self.version(change.before).lines)
        added, removed = +difference, -difference
        if new is None:
            return bool(added or removed)
        return bool(added & (now.lines - new.lines) or removed & (new.lines - now.lines))


def _bytes_in(pieces: Counter[bytes]) -> int:
    return sum(len(piece) * count for piece, count in pieces.items())
