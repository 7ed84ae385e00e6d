"""All that differs between POSIX systems and Windows. Each module has both forms of one thing, under the same names."""
