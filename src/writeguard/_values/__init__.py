"""The values that all layers share: structs, errors, path styles and their text.

Nothing here touches the outside world, except that `FilePaths` reads the disk.
"""
