import re
import shutil
import sys

import pytest

from ..support.common import PROJECT, python

EXAMPLE = PROJECT / "docs/examples/edit_tree.py"


def lost(result):
    return [int(count) for count in re.findall(r"the guard: (\d+) of [1-9]\d* updates lost", result.stdout)]


def test_it_runs_outside_the_checkout_and_only_the_unguarded_crowd_loses_updates(sandbox, tmp_path):
    result = python(sandbox, shutil.copy(EXAMPLE, tmp_path), cwd=tmp_path)
    assert (result.returncode, result.stderr) == (0, "")
    assert lost(result)[0] > 0
    assert lost(result)[1:] == [0] * (2 if sys.platform == "win32" else 3)
    assert "All under one name, with the guard: 0 of" in result.stdout
    assert "latecomer can't write __init__.py: doomed has held" in result.stdout
    assert "8 waiters" in result.stdout
    assert re.search(r"then taking a lock: [1-9]\d* of (\d+) updates lost\n.* the read: 0 of \1 ", result.stdout)


@pytest.mark.slow
def test_it_fails_if_the_crowd_with_stamps_loses_updates(sandbox, tmp_path):
    (tmp_path / "broken.py").write_text(EXAMPLE.read_text().replace(", since=stamp", ""))
    result = python(sandbox, tmp_path / "broken.py")
    assert (result.returncode, result.stderr) == (1, "")
    assert re.search(r"the read: [1-9]", result.stdout)


@pytest.mark.slow
def test_it_fails_if_the_guarded_crowd_loses_updates(sandbox, tmp_path):
    (tmp_path / "broken.py").write_text(
        EXAMPLE.read_text()
        .replace("with guarded(guard, name or agent, place, targets) if guard else nullcontext():", "if True:")
        .replace("waiters < AGENTS", "waiters < 0")
    )
    result = python(sandbox, tmp_path / "broken.py")
    assert result.returncode == 1
    assert all(count > 0 for count in lost(result)[1:])


@pytest.mark.posix
@pytest.mark.slow
def test_it_takes_odd_files_and_leaves_the_original_alone(sandbox, tmp_path):
    source = tmp_path / "source"
    (source / "a*b").mkdir(parents=True)
    for name in ("a*b/x", "é.bin", "back\\slash", "..\\..", "new\nline"):
        (source / name).write_bytes(b"\xff\0")
        (source / name).chmod(0o444)
    (source / "link").symlink_to(source / "é.bin")
    result = python(sandbox, EXAMPLE, source, extra_env={"PYTHONIOENCODING": "ascii"})
    assert (result.returncode, result.stderr, lost(result)[1]) == (0, "", 0)
    assert {file.read_bytes() for file in source.rglob("*") if file.is_file()} == {b"\xff\0"}


@pytest.mark.parametrize(("folder", "cause"), [(".", "has no files"), ("absent", "isn't a folder")])
def test_a_missing_or_empty_folder_is_one_line(sandbox, tmp_path, folder, cause):
    result = python(sandbox, EXAMPLE, tmp_path / folder)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert cause in result.stderr
