"""A shared table in PostgreSQL."""
