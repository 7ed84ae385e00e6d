"""Real guards, members and engines in one thread, from one seed, over a database in memory and a virtual clock."""
