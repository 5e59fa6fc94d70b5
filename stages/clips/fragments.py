"""MP4 in fragments. Each is complete by itself, so a file plays wherever it is cut off."""

import struct
from pathlib import Path


def drop_partial_fragment(path: Path) -> bool:
    """A full disk leaves half a fragment, which some players take for damage. Says if any frame is left."""
    with path.open("r+b") as file:
        length, start, whole, has_frames = path.stat().st_size, 0, 0, False
        while len(header := file.read(8)) == 8:
            size, kind = struct.unpack(">I4s", header)
            if size < 8:  # one that needs 64 bits
                return True
            start = file.seek(start + size)
            if start <= length and kind != b"moof":
                whole, has_frames = start, has_frames or kind == b"mdat"
        if whole < length:
            file.truncate(whole)
    return has_frames
