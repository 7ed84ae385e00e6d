"""Layer 5: the command line. It only reads."""
