"""The command `mcp`."""

from argparse import Namespace

from .._agents.mcp_server import serve
from .._agents.names import acting_agent
from .names import project_for


def mcp(options: Namespace) -> int:
    acting_agent(options.agent, options.table)  # A bad name is refused at the start.
    serve(project_for(options), lambda session: acting_agent(options.agent, options.table, session))
    return 0
