"""The page for AI agents, with the real pydantic-ai and a model that follows a script."""

import asyncio
import time
from contextlib import suppress
from pathlib import Path

import anyio
import pytest

from writeguard import LockConflict, LockLost, NotLocked

from ..support.common import PATIENCE, is_empty
from ..support.manual import load

pytestmark = pytest.mark.posix  # Wine can't load pydantic.

LINES = [f"{name} {number}" for name in "abc" for number in range(5)]


def scripted(script):
    """`script(prompt, results)` gives the tool calls to make at once, and `results` are those of each earlier round."""
    from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
    from pydantic_ai.models.function import FunctionModel

    async def respond(messages, _):
        parts = [message.parts for message in messages if message.kind == "request"]
        results = [[part.content for part in each] for each in parts[1:]]
        calls = script(parts[0][-1].content, results)
        return ModelResponse([ToolCallPart(*call) for call in calls] or [TextPart(" ".join(map(str, results[-1])))])

    return FunctionModel(respond)


def run(script, prompts, *without):
    """Returns the agents' answers, and the lines in the file."""
    from pydantic_ai.usage import UsageLimits

    Path("notes").mkdir(exist_ok=True)
    Path("notes/a.md").write_text("")
    recipe, model = load("ai-agents.md", "# assistant.py", *without), scripted(script)

    async def main():
        options = {"model": model, "usage_limits": UsageLimits(request_limit=None)}
        runs = (recipe.assistant.run(prompt, deps=recipe.Job(prompt), **options) for prompt in prompts)
        return [result.output for result in await asyncio.wait_for(asyncio.gather(*runs), PATIENCE)]

    answers = asyncio.run(main())
    assert is_empty(recipe.guard)
    return answers, sorted(Path("notes/a.md").read_text().splitlines())


def add_five(prompt, results):
    return [] if results else [("add_line", {"path": "a.md", "line": f"{prompt} {number}"}) for number in range(5)]


@pytest.mark.slow
def test_parallel_tool_calls_of_three_agents_keep_every_line():
    assert run(add_five, "abc")[1] == LINES
    no_guard = "guard.hold(job.name, path, within=job.outer, since=since, timeout=60)", "anyio.Lock()"
    assert len(run(add_five, "abc", no_guard)[1]) < len(LINES)


def read_and_rewrite(prompt, results):
    """It rewrites the file once for each of its lines that hasn't been accepted, all at once and from one read."""
    missing = [f"{prompt} {number}" for number in range(5)]
    for answers in results[1::2]:
        missing = [line for line, answer in zip(missing, answers, strict=True) if answer != "Rewritten."]
        assert all(answer == "Rewritten." or "Take a new stamp" in answer for answer in answers)
    if len(results) % 2 == 0:
        return [("read", {"path": "a.md"})] if missing else []
    [seen] = results[-1]
    return [("rewrite", {"path": "a.md", "text": f"{seen['text']}{x}\n", "stamp": seen["stamp"]}) for x in missing]


@pytest.mark.slow
def test_a_model_that_follows_its_refusals_keeps_every_line_of_its_parallel_rewrites():
    assert run(read_and_rewrite, "abc")[1] == LINES
    assert len(run(read_and_rewrite, "abc", (", since=stamp", ""))[1]) < len(LINES)


def delegating(prompt, results):
    if prompt != "coder":
        return add_five(prompt, results)
    return [] if results else [("delegate", {"path": ".", "task": task}) for task in "abc"]


@pytest.mark.slow
def test_a_subagents_parallel_tools_get_into_the_block_of_the_tool_that_runs_it():
    assert run(delegating, ["coder"])[1] == LINES
    answers, lines = run(delegating, ["coder"], ("within=job.outer, ", ""), ("timeout=60", "timeout=0.1"))
    assert (lines, "coder/reviewer can't write a.md: coder has held ." in answers[0]) == ([], True)


# The lock that renews itself


def lease_recipe(*without):
    return load("ai-agents.md", "async def keep", ("anyio.run(main)", ""), *without)


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
@pytest.mark.slow
def test_runs_that_think_for_several_leases_take_turns_and_lose_nothing(backend):
    def page_after(recipe):
        async def think(text):
            started = recipe.guard.now()
            while recipe.guard.now() < started + 0.9:
                await anyio.sleep(0.05)
            return text + "!"

        async def one_run():
            with suppress(LockLost, LockConflict, NotLocked):
                await recipe.revise("coder", "/intro", think, ttl=0.6)

        async def main():
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(one_run), tasks.start_soon(one_run)

        anyio.run(main, backend=backend)
        assert is_empty(recipe.guard)
        return recipe.pages["/intro"]

    assert page_after(lease_recipe()) == "Hello!!"
    assert page_after(lease_recipe(("tasks.start_soon(keep, owner, lock)", "pass"))) == "Hello"


def take_over(recipe):
    lock = recipe.guard.request("alice", "/intro", steal=True)
    recipe.pages["/intro"] = "Hers"
    recipe.guard.release("alice", lock)


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
@pytest.mark.parametrize("loss", ["a steal", "a loop that stands still"])
def test_the_work_is_cancelled_as_soon_as_the_lock_is_lost(backend, loss):
    recipe, ttl = lease_recipe(), 600 if loss == "a steal" else 0.05

    async def think(text):
        await anyio.wait_all_tasks_blocked()
        if loss == "a steal":
            take_over(recipe)
        while recipe.guard.snapshot().locks:
            time.sleep(0.01)
        await anyio.sleep(PATIENCE)
        pytest.fail("it went on thinking")

    with pytest.raises(LockLost):
        anyio.run(recipe.revise, "coder", "/intro", think, ttl, backend=backend)
    assert is_empty(recipe.guard)


def test_an_answer_that_comes_before_the_news_of_the_loss_does_not_overwrite():
    def page_after(recipe):
        async def think(text):
            take_over(recipe)
            return "The model's"

        with suppress(NotLocked, LockLost):
            anyio.run(recipe.revise, "coder", "/intro", think)
        return recipe.pages["/intro"]

    assert page_after(lease_recipe()) == "Hers"
    assert page_after(lease_recipe(("async with guard.writing(owner, path, token=lock):", "if True:"))) == "The model's"
