"""A checkout: its root and its table, git, and agents' names and leases."""
