from contextlib import ExitStack

import pytest

from ..support.checkout import Checkout
from ..support.replay import standing_in

collect_ignore = ["node_modules"]


@pytest.fixture
def checkout(sandbox, tmp_path):
    checkout = Checkout.create(sandbox, tmp_path / "shop", "src/cart.py", "src/db.py", "docs/guide.md", "README.md")
    checkout.commit()
    return checkout


@pytest.fixture
def start(checkout):
    """Starts a stand-in for a coding agent."""
    with ExitStack() as stack:
        yield lambda kind="claude", *more, **options: stack.enter_context(standing_in(checkout, kind, *more, **options))


@pytest.fixture(params=["claude", "codex", "gemini", "opencode"])
def kind(request):
    return request.param
