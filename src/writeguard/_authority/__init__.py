"""Layer 3: the live table, one mutex, the clock, waking waiters and delivering events.

A *step* is a method `(subject, now)` that the gate runs under the mutex. A step raises a `WriteGuardError`
only between whole changes; any other exception makes the gate repair the indexes.
"""
