"""Every decision: conflicts, leases, connections, queue order and deadlocks.

Nothing here knows of a thread, a file or a clock. The time is an argument, a refusal is a value, and the same calls
give the same results. `LockManager` decides, and a `Driver` runs each call on it.
"""
