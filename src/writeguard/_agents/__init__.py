"""All that knows of coding agents: their hooks and set-up, the shell, saved work, and the MCP server.

A hook runs at every tool call, and loading a guard takes longer than all else that it does. So the modules that each
event needs import a guard, and `_internal`, only inside the functions that use one.
"""
