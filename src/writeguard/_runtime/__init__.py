"""`WriteGuard`, and all that a process does around the engine.

It checks arguments, holds the mutex, reads the clock, lets callers sleep, and delivers events.
"""
