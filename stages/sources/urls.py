"""URLs as people paste them, with passwords that nobody has escaped."""

import re
from pathlib import Path, PurePosixPath
from urllib.parse import quote, unquote

_SCHEME = re.compile(r"[a-z][a-z0-9+.-]+://", re.IGNORECASE)
# A password may hold any character, so it runs to the last @.
_PASSWORD = re.compile(r"(?P<before>.*?://[^:/]*:)(?P<password>.*)(?P<after>@[^@]*)", re.DOTALL)
_TOKEN_AS_USER = re.compile(r"(?<=://)[^:/]+(?=@)")
_SECRET_PARAMETER = re.compile(
    r"((?:pass(?:word|wd|phrase)?|pwd|pas|token|secret|key|auth|sig(?:nature)?|jwt)=)[^&]*", re.IGNORECASE
)
_WELL_FORMED = re.compile(r"[^/]*//(?:[^/?#]*@[^/?#@]*[^@]*|(?:\[.*\]|[^/?#@:]*):\d+[/?].*)", re.DOTALL)


class Masked(str):
    """A path or URL with secrets anywhere in it, and the text to show in its place."""

    shown: str

    def __repr__(self) -> str:
        return repr(self.shown)


def masked(text: str, shown: str) -> Masked:
    both = Masked(text)
    both.shown = shown
    return both


def is_url(text: str) -> bool:
    return bool(_SCHEME.match(text)) and not text.startswith("file://")


def local_path(text: str) -> Path:
    if not text.startswith("file://"):
        return Path(text)
    path = unquote(text.removeprefix("file://"))
    return Path(path[1:] if Path(path[1:]).drive else path)  # as in file:///C:/videos


def redact(text: str) -> str:
    if isinstance(text, Masked):
        text = text.shown
    if "://" not in text:
        if Path(text).drive:
            return text
        # A URL that went through pathlib has lost a slash, and one without its scheme is taken for a path.
        return re.sub(r"^((?:\w+:/)?[^:/]+:).*@", r"\1***@", text)
    parts = _PASSWORD.fullmatch(text)
    text = f"{parts['before']}***{parts['after']}" if parts else _TOKEN_AS_USER.sub("***", text)
    return _SECRET_PARAMETER.sub(r"\1***", text)


def for_ffmpeg(url: str) -> str:
    """Lower the scheme, and escape a password's / ? and #, at which FFmpeg would end the host's name."""
    scheme, _, rest = url.partition("://")
    url = f"{scheme.lower()}://{rest}"
    parts = _PASSWORD.fullmatch(url)
    if parts is None or _WELL_FORMED.fullmatch(url):
        return url
    return parts["before"] + quote(parts["password"], safe="%") + parts["after"]


def stem(redacted_url: str) -> str:
    address = redacted_url.partition("://")[2].rpartition("@")[2].partition("?")[0]
    host, _, path = address.partition("/")
    return PurePosixPath(unquote(path)).stem or host or "stream"
