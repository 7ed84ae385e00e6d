"""The command line. Each command returns its exit status: 0 is yes, 1 is "someone is in the way", 2 is an error."""
