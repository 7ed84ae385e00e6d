"""The state file of one guard."""
