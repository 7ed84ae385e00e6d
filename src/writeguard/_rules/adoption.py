"""Which locks can change owner without putting two owners on one place."""

from msgspec.structs import replace

from .claim import Claim, Owner
from .claim_table import ClaimTable, in_token_order


def adoptable(table: ClaimTable, claims: list[Claim], adopter: Owner) -> list[Claim]:
    """Those of `claims` that wouldn't conflict with anything that stays behind."""
    moving = {claim.token: claim for claim in claims if not claim.scoped}
    doubtful = list(moving.values())
    while doubtful:
        claim = doubtful.pop()
        if claim.token not in moving:
            continue
        rivals = [rival for _, _, rival in table.rivals(replace(claim, owner=adopter))]
        if any(rival.token not in moving for rival in rivals):
            del moving[claim.token]
            doubtful += rivals  # now that this one stays, they may have to
    return in_token_order(moving.values())
