"""A process to be the parent of hooks and commands, as a coding agent is. It runs each line of JSON on its input."""

import json
import os
import sys

from writeguard.testing import Sandbox

sandbox = Sandbox(os.environ["WRITEGUARD_SANDBOX"])
for line in sys.stdin:
    command, variables, options = json.loads(line)
    variables = {name: os.environ[name] for name in ("WRITEGUARD_TABLE", "WRITEGUARD_AGENT")} | variables
    result = sandbox.run(
        ["sh", "-c", command] if isinstance(command, str) else command,
        extra_env=variables,
        capture_output=True,
        text=True,
        **options,
    )
    print(json.dumps([result.returncode, result.stdout, result.stderr]), flush=True)
