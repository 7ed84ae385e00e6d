"""What counts as undoing a change, tried on real changes: those in this project's own history."""

import difflib
import random
import re
from collections import Counter

import pytest

from writeguard._agents.saved.compare import Comparer
from writeguard._agents.saved.objects import Objects
from writeguard._agents.saved.record import FileChange

from ..support.checkout import PROGRAMS
from ..support.common import PROJECT
from ..support.releases import LAST_OF_FORMAT_1

pytestmark = [pytest.mark.posix, pytest.mark.slow]

CHANGES = 150


def test_formatting_renaming_and_adding_undo_nothing_and_nearly_every_revert_is_noticed(sandbox, tmp_path):
    def output(*command, given=None):
        return sandbox.run(command, input=given, capture_output=True, cwd=PROJECT, check=True).stdout

    def formatted(text):
        options = "--isolated", "--no-cache", "--line-length=60", "--config=format.quote-style='single'"
        return output(PROGRAMS / "ruff", "format", *options, "-", given=text)

    def with_one_hunk_reverted(before, after):
        old, new = before.splitlines(keepends=True), after.splitlines(keepends=True)
        hunks = [hunk for hunk in difflib.SequenceMatcher(None, old, new).get_opcodes() if hunk[0] != "equal"]
        _, old_start, old_end, start, end = choices.choice(hunks)
        return b"".join(new[:start] + old[old_start:old_end] + new[end:])

    log = output("git", "log", "-150", "--raw", "--no-abbrev", "--format=", "--diff-filter=M", LAST_OF_FORMAT_1, "*.py")
    choices, objects, alarms = random.Random(1), Objects(str(tmp_path)), Counter()
    for line in choices.sample([line for line in log.decode().splitlines() if line], CHANGES):
        before, after = (output("git", "show", id) for id in line.split()[2:4])
        change = FileChange([], "named", objects.save(before), objects.save(after), 0)
        names = set(re.findall(rb"[a-z_]{4,}", after)) - set(re.findall(rb"[a-z_]{4,}", before))
        versions = {
            "formatted": formatted(after),
            "renamed": re.sub(rb"\b%s\b" % choices.choice(sorted(names) or [b"self"]), b"another_name", after),
            "added to": after + b"\n\ndef added(self, path):\n    if path is None:\n        return None\n",
            "one hunk reverted": with_one_hunk_reverted(before, after),
            "reverted and formatted": formatted(before),
        }
        alarms.update(
            k for k, v in versions.items() if Comparer(objects).undone([change], change.after, objects.save(v))
        )
    assert alarms.keys() == {"one hunk reverted", "reverted and formatted"}
    assert min(alarms.values()) >= CHANGES * 0.97, alarms
