"""What one process does around the engine: it checks arguments, holds the mutex, reads the clock, records and tells."""
