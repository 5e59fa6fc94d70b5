"""Files from Hugging Face, through its own client and cache."""

from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from headrace.errors import ModelError, UsageError
from headrace.log import get_logger

_SCHEME = "hf://"


def download(url: str) -> Path:
    """The local copy of `hf://owner/repo[@revision]/file`. A cached file costs no network call.

    An ONNX model's external data comes with it.
    """
    parts = url.removeprefix(_SCHEME).split("/")
    if not url.startswith(_SCHEME) or len(parts) < 3 or not _is_inside(parts):
        raise UsageError(f"{url!r} does not name a file on Hugging Face. Write hf://owner/repo/file.")
    repository, _, revision = "/".join(parts[:2]).partition("@")
    file = "/".join(parts[2:])

    # Imported late: most programs never need it.
    from huggingface_hub import try_to_load_from_cache
    from huggingface_hub.errors import HFValidationError

    try:
        cached = try_to_load_from_cache(repository, file, revision=revision or None)
        path = Path(cached) if isinstance(cached, str) else _fetch(repository, file, revision or None)
    except HFValidationError as error:
        raise UsageError(f"{url!r} does not name a file on Hugging Face: {error}") from None
    return _with_external_data(path, repository, file) if path.suffix == ".onnx" else path


def _is_inside(parts: Sequence[str]) -> bool:
    return not any(part in ("", ".", "..") or "\\" in part or Path(part).drive for part in parts)


def _with_external_data(cached: Path, repository: str, file: str) -> Path:
    """The model beside its data, as real files: the cache's links lead outside the model's folder."""
    from huggingface_hub import cached_assets_path

    from headrace.graph.importers.onnx.file import read_file

    graph = read_file(cached).graph
    tensors = [*graph.initializer, *(each.t for node in graph.node for each in node.attribute)]
    locations = {entry.value for each in tensors for entry in each.external_data if entry.key == "location"}
    # The importer refuses the others, with its reason.
    beside = [
        PurePosixPath(file).parent / each
        for each in locations
        if _is_inside(each.removeprefix("./").split("/"))
    ]
    if not beside:
        return cached
    commit = cached.parents[file.count("/")].name
    folder = cached_assets_path("headrace", repository, commit)
    for name in (*sorted(map(str, beside)), file):
        if not (folder / name).is_file():
            _fetch(repository, name, commit, folder)
    return folder / file


def _fetch(repository: str, file: str, revision: str | None, folder: Path | None = None) -> Path:
    from huggingface_hub import constants, get_hf_file_metadata, hf_hub_download, hf_hub_url
    from huggingface_hub.errors import HfHubHTTPError

    url, address = f"{_SCHEME}{repository}/{file}", hf_hub_url(repository, file, revision=revision)
    try:
        # The download itself retries a dead connection for half a minute; this asks once.
        size = get_hf_file_metadata(address, timeout=constants.HF_HUB_ETAG_TIMEOUT).size
        get_logger(__name__).info("downloading", file=url, bytes=size)
        return Path(hf_hub_download(repository, file, revision=revision, local_dir=folder))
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
