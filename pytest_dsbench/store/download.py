"""Checked downloads of pinned files. huggingface_hub brings its token, retries, mirrors and offline mode."""

import hashlib
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from pytest_dsbench.core.errors import DataError
from pytest_dsbench.core.records import Progress
from pytest_dsbench.store.cache import exclusive

TIMEOUT = 60
OFFLINE_ADVICE = (
    "Run `dsbench fetch` where the network works and copy the cache, name a data folder with "
    "--dsbench-data=DIR, or try the built-in tasks with --dsbench-data=starter."
)


class NoRanges(Exception):
    """The server, or a proxy before it, does not give the bytes that were asked for."""


@dataclass(frozen=True)
class HubFile:
    """A data set's file on the Hugging Face hub."""

    repository: str
    revision: str
    path: str

    @property
    def url(self) -> str:
        from huggingface_hub import hf_hub_url

        return hf_hub_url(self.repository, self.path, repo_type="dataset", revision=self.revision, endpoint=_mirror())

    def download(self, sha256: str, target: Path, progress: Progress) -> None:
        def fetch(folder: Path) -> Path:
            from huggingface_hub import hf_hub_download

            options = {"repo_type": "dataset", "revision": self.revision, "endpoint": _mirror()}
            return Path(hf_hub_download(self.repository, self.path, local_dir=folder, **options))  # type: ignore[call-overload]

        _checked(self.url, fetch, sha256, target, progress)

    def require(self) -> None:
        """Waits out a rate limit, but says at once if there is no hub."""
        from huggingface_hub.utils import build_hf_headers, http_backoff

        with _explaining(self.url):
            headers = build_hf_headers()
            http_backoff("GET", self.url, headers=headers, timeout=TIMEOUT, retry_on_exceptions=()).raise_for_status()

    def read(self, start: int, end: int) -> tuple[bytes, int]:
        """These bytes, or those that came before the connection broke, and the file's size."""
        from huggingface_hub.utils import build_hf_headers, http_stream_backoff

        headers = build_hf_headers(headers={"Range": f"bytes={start}-{end - 1}", "Accept-Encoding": "identity"})
        with _explaining(self.url), http_stream_backoff("GET", self.url, headers=headers, timeout=TIMEOUT) as response:
            if response.status_code in (400, 405, 416, 501):
                raise NoRanges("the server refuses range requests")
            response.raise_for_status()
            span, _, size = response.headers.get("Content-Range", "").partition("/")
            if response.status_code != 206 or not span.startswith(f"bytes {start}-") or not size.isdecimal():
                raise NoRanges("the server does not answer range requests")
            data = bytearray()
            with suppress(Exception):
                for chunk in response.iter_bytes():
                    data += chunk
            return bytes(data), int(size)


def download(url: str, sha256: str, target: Path, progress: Progress) -> None:
    """A small file from another host, which gets no token."""

    def fetch(folder: Path) -> Path:
        from huggingface_hub.utils import http_backoff

        response = http_backoff("GET", url, timeout=TIMEOUT, max_retries=2)
        (folder / target.name).write_bytes(response.raise_for_status().content)
        return folder / target.name

    _checked(url, fetch, sha256, target, progress)


def _checked(url: str, fetch: Callable[[Path], Path], sha256: str, target: Path, progress: Progress) -> None:
    """Put the file at ``target``, unless it is there. Only a checked file ever has that name."""
    if target.exists():
        return
    with exclusive(target, progress):
        if target.exists():
            return
        progress(f"downloading {target.name}")
        folder = target.with_name(f"{target.name}.download")
        try:
            with _explaining(url):
                folder.mkdir(exist_ok=True)
                file = fetch(folder)
            with file.open("rb") as opened:
                found = hashlib.file_digest(opened, "sha256").hexdigest()
            if found != sha256:
                raise DataError(f"{url} has the SHA-256 {found}, not the pinned {sha256}.")
            file.rename(target)
        finally:
            shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def _explaining(url: str) -> Iterator[None]:
    """Says in one message why a download is impossible, and what to do."""
    from huggingface_hub.errors import LocalEntryNotFoundError, OfflineModeIsEnabled

    try:
        yield
    except NoRanges:
        raise
    except Exception as error:  # Its HTTP library, and so its errors, depend on its version.
        cause = error.__cause__ if isinstance(error, LocalEntryNotFoundError) and error.__cause__ else error
        status = getattr(getattr(cause, "response", None), "status_code", None)
        if isinstance(cause, OfflineModeIsEnabled):
            why = f"{url} is not in the cache, and HF_HUB_OFFLINE is set."
        elif status:
            why = f"{url} answered HTTP {status}." + " Check HF_TOKEN." * (status in (401, 403, 429))
        else:
            why = f"Cannot download {url} ({getattr(cause, 'strerror', None) or type(cause).__name__})."
        raise DataError(f"{why} {OFFLINE_ADVICE}") from None


def _mirror() -> str | None:
    """The library reads this variable only when it is imported."""
    return os.environ.get("HF_ENDPOINT", "").rstrip("/") or None
