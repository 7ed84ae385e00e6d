"""The coding agents that `init` sets up. Each has a module of its name, with a `CodingAgent` in `AGENT`."""

from importlib import import_module

from .description import CodingAgent

NAMES = ("codex", "claude", "gemini", "opencode")  # Codex comes first, since its sandbox hides whatever has started it.


def coding_agent(name: str) -> CodingAgent:
    if name not in NAMES:
        raise ValueError(f"{name!r} isn't a coding agent that writeguard knows. Those are {', '.join(sorted(NAMES))}.")
    agent: CodingAgent = import_module(f"{__name__}.{name}").AGENT
    return agent


def coding_agents() -> list[CodingAgent]:
    return [coding_agent(name) for name in NAMES]
