"""What belongs to one member, between its joining and its end: its running blocks, and its waits."""

from collections.abc import Container, Iterable

from ..._engine.changes import Change, Ended, Unpinned
from ..._engine.claim import Claim
from .calls import Call


class Membership:
    def __init__(self, member: int) -> None:
        self.id = member  # 0 for a member that isn't in the table
        self.blocks: dict[int, Claim] = {}  # by token, the callers' own claims for their running holds and pins
        self.waits: dict[int, Call] = {}  # by arrival

    def runs(self, block: Claim) -> bool:
        """Any other block has ended, was never entered, or is the parent process's."""
        return self.blocks.get(block.token) is block

    def start_block(self, call: Call) -> None:
        if call.token and call.request is not None and call.request.scoped and not call.has_left:
            call.request.token = call.token
            self.blocks[call.token] = call.request

    def end_blocks(self, changes: Iterable[Change]) -> None:
        for change in changes:
            if type(change) is Ended:
                self.end_block(change.lock.token, is_lost=change.kind != "released")
            elif type(change) is Unpinned:
                self.end_block(change.token, is_lost=change.revoked)

    def lose_blocks(self, but: Container[int] = ()) -> None:
        for token in list(self.blocks):
            if token not in but:
                self.end_block(token, is_lost=True)

    def end_block(self, token: int, *, is_lost: bool) -> None:
        if (claim := self.blocks.get(token)) is not None:
            claim.revoked = is_lost  # first, since a caller that finds its block gone goes by this alone
            del self.blocks[token]
