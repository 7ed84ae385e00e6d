"""`python -m tests.agents.record` saves what each real agent sends to its hook, for the quick tests to replay."""

import json
import re
import tempfile
from pathlib import Path

from writeguard.testing import Sandbox

from ..support.checkout import Checkout
from ..support.real_agents import AGENTS, set_up, started
from ..support.replay import RECORDED

# These are of one machine, or say nothing about files.
LEFT_OUT = ("transcript_path", "agent_transcript_path", "scratchpad_dir")


def record(sandbox, folder, agent):
    """By step, its events."""
    checkout, log = Checkout.create(sandbox, folder / "project", "FILE"), folder / "events"
    (folder / "programs").mkdir()
    (spy := folder / "programs/writeguard-hook").write_text(f"#!/bin/sh\n(cat; echo) >> {log}\n")
    spy.chmod(0o755)
    set_up(checkout, agent)
    checkout.git("config", "writeguard.program", spy)
    steps = {}

    def note(step, _=None):
        text = log.read_text().replace(str(checkout.root), "/ROOT")
        log.unlink()
        events = [json.loads(line) for line in text.split("\n") if line]
        text = json.dumps([{key: value for key, value in event.items() if key not in LEFT_OUT} for event in events])
        steps[step] = json.loads(re.sub(r'("session_id": ")[^"]*', r"\1SESSION", text))

    with started(checkout, agent) as model:
        note("start", model.hear())
        note("read", model.read("FILE"))
        note("write", model.write("FILE", "OLD\n"))
        note("replace", model.replace("FILE", "OLD", "NEW"))
        note("shell", model.shell("true"))
        note("failed shell", model.shell("false"))
        note("exit", model.exit())
    return steps


if __name__ == "__main__":
    for agent in AGENTS:
        with tempfile.TemporaryDirectory() as folder:
            steps = record(Sandbox(Path(folder, "sandbox")), Path(folder), agent)
        lines = (f"{json.dumps(step)}: [\n  " + ",\n  ".join(map(json.dumps, events)) for step, events in steps.items())
        (RECORDED / f"{agent}.json").write_text("{" + "],\n".join(lines) + "]}\n")
