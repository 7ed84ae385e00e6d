"""The lines that four real coding agents lose in one checkout. Rewrites a table in docs/agents.md."""

import sys
import tempfile
from pathlib import Path

from timing import publish, table

from writeguard.testing import Sandbox

sys.path.insert(0, str(Path(__file__).parents[1]))

from tests.support.agents_at_work import lines_lost
from tests.support.checkout import Checkout
from tests.support.real_agents import AGENTS

LINES_EACH = 30


def trial(is_guarded: bool) -> tuple[str, str]:
    with tempfile.TemporaryDirectory() as folder:
        checkout = Checkout.create(Sandbox(Path(folder, "sandbox")), Path(folder, "project"))
        lost, refused = lines_lost(checkout, LINES_EACH, is_guarded)
    return f"{lost} of {LINES_EACH * len(AGENTS)}", str(refused)


if __name__ == "__main__":
    rows = [("without writeguard", *trial(False)), ("after `writeguard init`", *trial(True))]
    publish("agents.md", "lines", table(("", "Lines lost", "Writes refused, and tried again"), rows))
