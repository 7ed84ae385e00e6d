"""All that differs between Linux, macOS and Windows. Each module has all forms of one thing, under the same names."""

import sys

IS_WINDOWS = sys.platform == "win32"  # for what the rest only has to say or refuse there
