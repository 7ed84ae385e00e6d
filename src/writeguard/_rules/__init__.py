"""Layer 2: who conflicts with whom, who goes first, and who is deadlocked.

Nothing here knows of the guard, a clock, a thread or a file: `now` is an argument.
"""
