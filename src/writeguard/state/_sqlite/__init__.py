"""SQLite: safe use of its files, and a shared table in one."""
