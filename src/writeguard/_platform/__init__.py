"""All that differs between Linux, macOS and Windows. Each module has all forms of one thing, under the same names."""

import sys

# Other packages test this only to word a message, or to refuse what Windows can't do.
IS_WINDOWS = sys.platform == "win32"
