"""Whom a command acts for."""

import os

import msgspec

from .._values import arguments

AGENT_VARIABLE, TOKEN_VARIABLE = "WRITEGUARD_AGENT", "WRITEGUARD_TOKEN"
# For `run` to tell its command: the agent and the runs around it, outermost first, as a JSON array.
WITHIN_VARIABLE = "WRITEGUARD_WITHIN"


def stated_agent(option: str | None) -> str | None:
    """White space around a name is dropped, such as the carriage return that a settings file may leave."""
    if option is not None:
        return arguments.name(option.strip(), "--agent")
    name = os.environ.get(AGENT_VARIABLE, "").strip()
    return arguments.name(name, AGENT_VARIABLE) if name else None


def required_agent(option: str | None) -> str:
    if (agent := stated_agent(option)) is None:
        raise ValueError(f"Say who you are, with --agent NAME or {AGENT_VARIABLE}.")
    return agent


def around() -> list[str]:
    """The agent and the runs that this command was started within. Waiting for one of them would never end."""
    try:
        return msgspec.json.decode(os.environ.get(WITHIN_VARIABLE) or "[]", type=list[str])
    except msgspec.DecodeError:
        raise ValueError(f"{WITHIN_VARIABLE} is for 'writeguard run' to set. Unset it.") from None


def own_names(agent: str | None) -> set[str]:
    """Whose locks don't stop this agent's writes. A run's command has what the runs around it have."""
    names = around()
    return set() if agent is None else {*names} if names[-1:] == [agent] else {agent}
