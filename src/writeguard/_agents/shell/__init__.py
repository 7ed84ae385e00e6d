"""What a shell command plainly reads and writes."""
