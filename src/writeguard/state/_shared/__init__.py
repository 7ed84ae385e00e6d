"""The protocol of a shared table, whatever the database."""
