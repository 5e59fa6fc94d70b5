"""Where the interpreters that we start look for modules."""

import os
import sys
from pathlib import Path


def module_path() -> str:
    """Ours, but for the script's folder and the current one, where a user's av.py or queue.py may lie."""
    script_folder = None if sys.flags.safe_path else sys.path[0]
    paths = [path for path in sys.path if path and (path != script_folder or Path(path, "headrace").is_dir())]
    return os.pathsep.join(map(str, paths))
