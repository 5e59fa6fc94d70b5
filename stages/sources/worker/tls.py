"""Whom FFmpeg trusts. PyAV 19 checks certificates, but on Linux finds only Red Hat's list of authorities."""

import io
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from headrace.stages.sources.worker.files import PYAV_VERSION, open_container

SCHEMES = ("https", "rtsps", "rtmps")
REMEDY = (
    "If it has a certificate of its own, pass options={'ca_file': PATH} with a copy of that, "
    "or options={'tls_verify': 0} to accept any"
)
_OPTIONS = {"ca_file", "cafile", "tls_verify", "verify", "cert_file", "key_file"}
_RED_HAT_AUTHORITIES = Path("/etc/pki/tls/cert.pem")


def trusted_authorities(options: Mapping[str, str]) -> dict[str, str]:
    """The ones that Python trusts, which SSL_CERT_FILE can change."""
    import ssl  # files need none of it

    path = ssl.get_default_verify_paths().cafile
    return {"ca_file": path} if path and "cafile" not in options else {}


def playlist_settings(url: str, options: Mapping[str, str], timeout: float) -> dict[str, Any]:
    """What `av.open` needs for a playlist, as FFmpeg passes no TLS option on to the segments."""
    lacks_authorities = sys.platform == "linux" and not _RED_HAT_AUTHORITIES.exists()
    if PYAV_VERSION < 19 or not url.startswith("https") or not (lacks_authorities or _OPTIONS & set(options)):
        return {}
    shared = {**trusted_authorities(options), **options}
    return {
        "io_open": lambda address, _, own: _Download(address, {**shared, **own}, timeout),
        "container_options": {"http_persistent": "0"},  # it could not reuse a connection of ours
    }


class _Download(io.RawIOBase):
    """The bytes at an address, as FFmpeg fetches them."""

    def __init__(self, address: str, options: Mapping[str, str], timeout: float) -> None:
        # A playlist must not make us read a local file, which FFmpeg's own downloads refuse too.
        limits = {"protocol_whitelist": "http,https,tls,tcp,crypto,httpproxy,data"}
        self._container = open_container(
            address, {"raw_packet_size": "32768", **limits, **options}, "data", timeout=timeout
        )
        self._packets, self._unread = self._container.demux(), b""

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        data = self._unread or bytes(next(self._packets, b""))
        self._unread = data[size:]
        return data[:size]

    def close(self) -> None:
        if hasattr(self, "_container"):  # the garbage collector also closes one that failed to open
            self._container.close()
