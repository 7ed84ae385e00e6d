"""Layer 1: structs, errors, path styles and their text. Only `FilePaths` touches anything: it reads the disk."""
