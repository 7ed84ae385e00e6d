"""All the real coding agents add lines to the same few files at once, each by reading a file and writing all of it."""

import re
from contextlib import ExitStack
from threading import Barrier

from .common import in_thread
from .real_agents import AGENTS, TIME_TO_ANSWER, set_up, started

FILES = ("first.txt", "second.txt", "third.txt")
_REFUSED = r"has held|would undo that|modified since"  # the last is Claude Code's own check


def _lines_in(answer):
    """Without those in Claude Code's notes on other files that have changed."""
    return re.findall(r"line:[\w-]+", answer.partition("Note: ")[0])


def lines_lost(checkout, lines_each, is_guarded):
    """How many were lost, and how many writes were refused."""
    for name in FILES:
        (checkout.root / name).write_text("line:start\n")
    if is_guarded:
        set_up(checkout, *AGENTS)
    all_ready = Barrier(len(AGENTS))

    def work(model):
        refused = 0
        model.hear()
        all_ready.wait(TIME_TO_ANSWER)
        for number in range(lines_each):
            name = FILES[number % len(FILES)]
            while True:
                # Claude Code may only say that the file is as the model last saw it, and this model has no memory.
                seen = _lines_in(model.read(name)) or _lines_in(model.shell(f"cat {name}"))
                lines = [*seen, f"line:{model.program}-{number}"]
                if not re.search(_REFUSED, model.write(name, "".join(f"{line}\n" for line in lines))):
                    break
                refused += 1
            model.shell("true")
        return refused

    with ExitStack() as stack:
        workers = [in_thread(work, stack.enter_context(started(checkout, agent))) for agent in AGENTS]
        refused = sum(worker.result(1000) for worker in workers)
    kept = {line for name in FILES for line in (checkout.root / name).read_text().split()}
    return len({f"line:{agent}-{number}" for agent in AGENTS for number in range(lines_each)} - kept), refused
