"""All that differs between POSIX systems and Windows. Each module has both forms of one thing, under the same names."""

import sys

IS_WINDOWS = sys.platform == "win32"  # for what the rest only has to say or refuse there
