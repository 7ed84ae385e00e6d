"""Which call made a change, and who should hear that it was undone."""

from typing import NamedTuple

from ..._values.paths import ancestors
from ..activity import USER, Author
from .compare import Comparer
from .record import Content, FileChange, NamedWrite, ToolCall
from .scan import Step


class Cause(NamedTuple):
    calls: list[ToolCall]  # Any of these may have made the change. If there is none, the user did.
    write: NamedWrite | None = None  # This is set if there is one call, and it had said that it would do this.
    is_quoted: bool = False  # That call is an edit which quoted all that it replaced.

    def authors(self) -> list[Author]:
        return list({call.author[:2]: call.author for call in self.calls}.values())

    def change(self, before: Content, after: Content, at: float) -> FileChange:
        basis = self.write.basis if self.write is not None else "guess" if self.calls else "named"
        # Someone who interrupts or declines a command often does so to edit by hand.
        may_be_the_users = basis == "guess" and any(call.is_abandoned for call in self.calls)
        return FileChange([*self.authors(), *([USER] if may_be_the_users else [])], basis, before, after, at)


def cause_of(path: str, step: Step, calls: list[ToolCall], ending: str | None, comparer: Comparer) -> Cause:
    """Decide which of the running `calls` made a change. `ending` is the id of the one whose end is being handled.

    A call that names the file may have failed, or may still be waiting for its user's permission. So if it has said
    what it will write, the change is its own only if it is just that.
    """
    old, new = step.old.content, step.new.content
    places = [path, *ancestors(path)]
    naming = [(call, call.writes[place]) for call in calls for place in places if place in call.writes]
    free = [call for call in calls if not call.is_an_edit]  # These may write any file.
    for call, write in reversed(naming):
        if (
            write.quotes
            and new is not None
            and path not in call.changed
            and _is_quoted(write.quotes, old, new, comparer)
        ):
            return Cause([call], write, is_quoted=True)
        if write.content is not None and write.content == new:
            return Cause([call], write)
    # A tool may correct an edit or format the file afterwards, but only its own end shows that it has run at all.
    vague = [(call, write) for call, write in naming if call.id == ending or not (write.quotes or write.content)]
    possible = Cause([*free, *(call for call, _ in vague if call.is_an_edit)])
    if vague and not any(author.is_other_to(vague[-1][0].author) for author in possible.authors()):
        return Cause([vague[-1][0]], vague[-1][1])
    # Other calls are running too. So a call is given only the first change to a file that it names, and only if that
    # fits what it said.
    awaited = [(call, write) for call, write in vague if path not in call.changed]
    if len(Cause([call for call, _ in awaited]).authors()) == 1:
        call, write = awaited[-1]
        if write.action != "change" or old is None or not comparer.undone(step.old.changes, old, new):
            return Cause([call], write)
    return possible


def _is_quoted(quotes: list[str], old: Content, new: Content, comparer: Comparer) -> bool:
    """Return whether the change is just what an edit quoted. A quotation may begin and end in the middle of a line."""
    earlier, later = comparer.version(old), comparer.version(new)
    pieces = {line.strip().encode(errors="replace") for quote in quotes for line in quote.split("\n")} - {b""}
    lost, gained = earlier.lines - later.lines, later.lines - earlier.lines

    def has_a_piece(line: bytes) -> bool:
        return line.strip() in pieces or any(piece in line for piece in pieces)

    def is_a_remainder(line: bytes) -> bool:
        return any(was.replace(piece, b"").split() == line.split() for was in lost for piece in pieces)

    return all(map(has_a_piece, lost)) and all(has_a_piece(line) or is_a_remainder(line) for line in gained)


def is_worth_telling(change: FileChange, cause: Cause, old: Content, new: Content, comparer: Comparer) -> bool:
    """Return whether undoing this change may have lost something that its author didn't mean to give up."""
    if not cause.calls:
        return bool(change.authors)
    is_own = all(change.is_own_to(author) for author in cause.authors())
    if change.basis != "guess":
        return not is_own
    # A guess may be wrong: the user, too, may have saved the file while that call ran.
    is_made_and_undone_in_one_call = bool(change.authors) and all(call.began < change.at for call in cause.calls)
    if is_made_and_undone_in_one_call or comparer.is_only_layout(change.before, change.after):
        return False
    if not is_own:
        return True
    is_named = cause.write is not None
    if change.before is None:  # An agent removes its scratch files by name, and its tools write their output again.
        return is_named != (new is None)
    return new is None or is_named or comparer.is_reverted(change, old, new)


def is_worth_telling_if_ignored(change: FileChange, cause: Cause, new: Content) -> bool:
    """Return the same for an ignored file. Most of those are logs and builds, which are there to be written again."""
    is_named = cause.write is not None and cause.write.basis == "named"
    return change.basis == "named" or (change.basis == "guess" and (new is None or is_named))
