"""The history's index against a scan, with lists long enough to be cut."""

import random

import pytest

from writeguard._engine.claim import Claim
from writeguard._engine.history import History, staleness

from ..support import naive
from ..support.consistency import check_history

PATHS = ["/", "/a", "/a/b", "/a/b/c", "/a/bc", "/a/d/e/f", "/g"]


@pytest.mark.parametrize("seed", range(6))
def test_it_finds_the_newest_ten_that_a_scan_finds(seed):
    chance, history, writes = random.Random(seed), History(size := 3 + 60 * seed, 0), []
    for token in range(1, 1501):
        if token % 150 == 1:  # long runs of one owner, on few paths
            owners, places = chance.choices("pqr", k=chance.choice([1, 1, 9])), chance.sample(PATHS, 2 + token % 4)
        paths = tuple(chance.sample(places, chance.randint(1, 2)))
        writes.append(naive.Item(owner := chance.choice(owners), paths, token=token))
        history.records.append(record := history.new_record(0, Claim(owner, paths, token=token), "released"))
        history.settle([record])
        if token % 5 == 0:
            since = max(0, token - chance.choice([1, size // 2, size]))
            asked = naive.Item(chance.choice("pqr"), (chance.choice(PATHS),))
            stale = staleness(history, 0, Claim(asked.owner, asked.paths, stamp=since))
            expected = [write.token for write in naive.overwritten_by(asked, writes[since:])]
            assert [entry.lock.token for entry in (stale.writes if stale else ())] == expected[::-1][:10]
            check_history(history)
