"""What happens at each event of a coding agent.

`events` and `activity` run at every tool call, so they load no guard. They leave the table to `tables` and `watcher`.
"""
