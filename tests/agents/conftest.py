from contextlib import ExitStack

import pytest

from ..support.checkout import Checkout
from ..support.replay import standing_in

collect_ignore = ["node_modules"]

CART = """\
import json
import os


def total(items):
    result = 0
    for item in items:
        result += item.price
    return result


def describe(items):
    names = [item.name for item in items]
    return json.dumps(names)


def home():
    return os.getcwd()
"""


@pytest.fixture
def checkout(sandbox, tmp_path):
    checkout = Checkout.create(sandbox, tmp_path / "shop", "src/db.py", "docs/guide.md", "README.md")
    (checkout.root / "src/cart.py").write_text(CART)
    checkout.commit()
    return checkout


@pytest.fixture
def cart(checkout):
    return checkout.root / "src/cart.py"


@pytest.fixture
def start(checkout):
    """Starts a stand-in for a coding agent."""
    with ExitStack() as stack:
        yield lambda kind="claude", *more, **options: stack.enter_context(standing_in(checkout, kind, *more, **options))


@pytest.fixture(params=["claude", "codex", "gemini", "opencode"])
def kind(request):
    return request.param
