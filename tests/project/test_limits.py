"""The tests' own time limits."""

import pytest

from ..support.common import PROJECT, python

ASKS_FOR_ITS_LIMIT = """
import signal, pytest

@pytest.mark.timeout(900)
def test_it():
    print("limited:", signal.getitimer(signal.ITIMER_REAL)[0] > 0)
"""


@pytest.mark.posix
@pytest.mark.slow
@pytest.mark.parametrize(("seconds", "is_limited"), [(0, False), (60, True)])
def test_a_run_with_no_limit_lifts_a_tests_own_too(sandbox, tmp_path, seconds, is_limited):
    (file := tmp_path / "test_it.py").write_text(ASKS_FOR_ITS_LIMIT)
    arguments = "-s", "-p", "tests.conftest", f"--timeout={seconds}", file.name
    result = python(sandbox, "-m", "pytest", *arguments, cwd=tmp_path, extra_env={"PYTHONPATH": str(PROJECT)})
    assert f"limited: {is_limited}" in result.stdout, result
