"""SQLite: using its files safely, and a shared table in one."""
