import pytest


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """The recipes make their files in the working folder."""
    monkeypatch.chdir(tmp_path)
    return tmp_path
