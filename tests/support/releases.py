"""Earlier releases, taken from git's history."""

from .common import PROJECT

FIRST_SHARED = "ed9c58bb6dad1ddca8a9cd1b344616d5b4e93087"  # the first whose guards shared a table


def source_of(commit, sandbox, folder):
    """Returns the folder to put first on `sys.path`."""
    archive = sandbox.run(["git", "-C", PROJECT, "archive", commit, "src"], capture_output=True)
    assert archive.returncode == 0, f"this needs a clone with its history: {archive.stderr}"
    sandbox.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return str(folder / "src")
