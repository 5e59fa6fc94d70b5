"""Files from Hugging Face, through its own client and cache."""

from pathlib import Path

from headrace.errors import ModelError, UsageError
from headrace.log import get_logger

_SCHEME = "hf://"


def download(url: str) -> Path:
    """The local copy of `hf://owner/repo[@revision]/file`. A cached file costs no network call."""
    parts = url.removeprefix(_SCHEME).split("/", 2)
    if not url.startswith(_SCHEME) or len(parts) < 3 or not all(parts):
        raise UsageError(f"{url!r} does not name a file on Hugging Face. Write hf://owner/repo/file.")
    owner, repository, file = parts
    repository, _, revision = repository.partition("@")

    # Imported late: most programs never need it.
    from huggingface_hub import try_to_load_from_cache
    from huggingface_hub.errors import HFValidationError

    try:
        cached = try_to_load_from_cache(f"{owner}/{repository}", file, revision=revision or None)
        if isinstance(cached, str):
            return Path(cached)
        return _fetch(url, f"{owner}/{repository}", file, revision or None)
    except HFValidationError as error:
        raise UsageError(f"{url!r} does not name a file on Hugging Face: {error}") from None


def _fetch(url: str, repository: str, file: str, revision: str | None) -> Path:
    from huggingface_hub import constants, get_hf_file_metadata, hf_hub_download, hf_hub_url
    from huggingface_hub.errors import HfHubHTTPError

    address = hf_hub_url(repository, file, revision=revision)
    try:
        # The download itself retries a dead connection for half a minute; this asks once.
        size = get_hf_file_metadata(address, timeout=constants.HF_HUB_ETAG_TIMEOUT).size
        get_logger(__name__).info("downloading", file=url, bytes=size)
        return Path(hf_hub_download(repository, file, revision=revision))
    except HfHubHTTPError as error:
        status = error.response.status_code
        remedy = "Check the name; a private or gated model also needs `hf auth login`."
        if status not in (401, 403, 404):
            remedy = "Try again later."
        raise ModelError(f"Cannot download {url}: Hugging Face answered {status}. {remedy}") from None
    except Exception as error:  # the client's HTTP library, and so its errors, vary with its version
        raise ModelError(
            f"Cannot download {url}: {str(error).splitlines()[0] if str(error) else type(error).__name__}. "
            f"The first use needs a network connection to {constants.ENDPOINT} and room in "
            f"{constants.HF_HUB_CACHE}; or copy that folder from a machine that has the file."
        ) from error
