"""What is particular to an operating system. `posix` and `windows` define the same names.

Decode workers import this, so it loads nothing but the standard library.
"""

import sys

if sys.platform == "win32":
    from headrace.system import windows as native
else:
    from headrace.system import posix as native

__all__ = ["native"]
