"""Which running blocks a call is inside. That is settled once, when the call is made.

A block is inside another for one of three reasons, and then inside all the blocks around that one too:

- The same caller entered both, for the same owner. Only the runtime can tell, and it says so in the claim's `within`.
- It names the other's lock, by `within=` or by `token=`.
- It is a write that needs a lock, it is inside nothing else, and only its owner's holds cover it. A framework may enter
  a hold on one thread and run the write on another, and such a write could never have meant anything else.

A plain call is never inside a block as far as conflicts go. For order and deadlocks, it counts as inside the blocks
that its caller is running, and inside all of its owner's.
"""

from collections.abc import Iterable

from .._values.arguments import not_a_block
from .._values.errors import LockLost, WriteGuardError
from .claim import Claim
from .index import ClaimIndex

# A caller may keep thousands of blocks open at once, as with an `ExitStack`. If each listed all those before it, memory
# would grow with the square of their number. So a long `within` keeps only this many at each end, and the rest are
# found through those.
_KEPT_AT_EACH_END = 32


def place_block(claims: ClaimIndex, block: Claim) -> WriteGuardError | None:
    """Complete a block's `within`. Return an error if its `within=` names no running block."""
    tokens = block.within
    if len(tokens) == 1 and block.named is None and block.run is None:
        outer = claims.by_token.get(tokens[0])
        if outer is not None and outer.scoped and not outer.within and outer.owner == block.owner:
            return None  # One `with` inside another is complete as it is, and too common to pay for the general case.
    if block.named is not None:
        if (outer := claims.by_token.get(block.named)) is None:
            return LockLost(block.named)
        if not outer.scoped:
            return not_a_block(block.named)
        tokens += (block.named,)
    put_inside(claims, block, tokens if block.run is None else (block.run, *tokens))
    return None


def place_write(claims: ClaimIndex, write: Claim, token: int | None, allow_unlocked: bool) -> None:
    """After `place_block`, add the two more ways in which a `writing` or an `authorize` can be inside a block."""
    named = None if token is None else claims.by_token.get(token)
    if named is not None and named.scoped and (named.owner == write.owner or named.owner in write.outer_owners):
        put_inside(claims, write, (*write.within, named.token))
    elif not allow_unlocked and (write.owner,) in claims.by_holder and _is_inside_only_a_run(write):
        paths = claims.uncovered(write.owner, write.targets)
        # Holds that cover one path are nested, so the oldest of them is the outermost.
        outermost = (min((hold.token for hold in claims.holds_over(write.owner, path)), default=0) for path in paths)
        put_inside(claims, write, (*write.within, *outermost))


def place_plain_call(claims: ClaimIndex, call: Claim) -> None:
    """Find the blocks that a plain call counts as inside.

    Its owner's own blocks are one of its holders already, so only the blocks around those are listed.
    """
    tokens = *call.within, *claims.inside_others.get(call.owner, ())
    put_inside(claims, call, tokens if call.run is None else (call.run, *tokens))


def put_inside(claims: ClaimIndex, claim: Claim, tokens: Iterable[int]) -> None:
    """Make a claim inside those of these blocks that are running, and inside all that are around them."""
    running = claims.by_token
    outer: dict[int, Claim] = {}
    for token in sorted(tokens, reverse=True):
        if token not in outer and (block := running.get(token)) is not None and block.scoped:
            outer[token] = block
            for upper in block.within:
                if upper in running:
                    outer[upper] = running[upper]
    within = sorted(outer)
    if len(within) > 2 * _KEPT_AT_EACH_END:
        omitted = set(within[_KEPT_AT_EACH_END:-_KEPT_AT_EACH_END]).intersection(outer[within[-1]].within)
        within = [token for token in within if token not in omitted]
    owners = {owner: None for block in outer.values() for owner in (*block.outer_owners, block.owner)}
    owners.pop(claim.owner, None)
    claim.within, claim.outer_owners = tuple(within), tuple(owners)


def with_blocks_around(claims: ClaimIndex, tokens: Iterable[int]) -> tuple[int, ...]:
    """Return those of these blocks that are running, and all that are around them."""
    blocks = [claims.by_token[token] for token in tokens if token in claims.by_token]
    return tuple(sorted({outer.token for block in blocks for outer in (block, *claims.blocks_around(block))}))


def with_outer_owners(claims: ClaimIndex, claim: Claim) -> Claim:
    """Fill in `outer_owners`, which a `Lock` or a `Waiter` doesn't have, from the blocks that are in this index."""
    if claim.within:
        outer = [claims.by_token[token] for token in claim.within if token in claims.by_token]
        owners = {owner: None for block in outer for owner in (*block.outer_owners, block.owner)}
        claim.outer_owners = tuple(owner for owner in owners if owner != claim.owner)
    return claim


def _is_inside_only_a_run(write: Claim) -> bool:
    """Return whether the write is inside no block but a `writeguard run`, as all of a command's blocks are."""
    return not write.within or write.within[-1] == write.run
