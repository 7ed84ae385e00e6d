"""The protocol of a shared table, which is the same for every database."""
