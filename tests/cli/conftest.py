import pytest

from ..support.checkout import Checkout


@pytest.fixture
def checkout(sandbox, tmp_path):
    return Checkout.create(sandbox, tmp_path / "project", "src/api/app.py", "src/api/auth.py", "src/db.py", "README.md")
