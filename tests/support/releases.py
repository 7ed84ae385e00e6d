"""Earlier releases, taken from git's history."""

from .common import PROJECT

LAST_OF_FORMAT_1 = "27ba9186a5bd9e6704a24d3fbe0bbe6448900bde"


def source_of(commit, sandbox, folder):
    """Returns the folder to put first on `sys.path`."""
    archive = sandbox.run(["git", "-C", PROJECT, "archive", commit, "src"], capture_output=True)
    assert archive.returncode == 0, f"this needs a clone with its history: {archive.stderr}"
    sandbox.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return str(folder / "src")
