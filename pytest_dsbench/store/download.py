"""Checked, resumable downloads of pinned files."""

import hashlib
import os
import time
from pathlib import Path
from typing import TYPE_CHECKING

from pytest_dsbench.core.errors import DataError
from pytest_dsbench.core.records import Progress
from pytest_dsbench.store.cache import exclusive

if TYPE_CHECKING:
    import requests

TIMEOUT = (8, 60)
"""Seconds to connect, and between two bytes."""
TRIES = 4
OFFLINE_ADVICE = (
    "Run `dsbench fetch` where the network works and copy the cache, name a data folder with "
    "--dsbench-data=DIR, or try the built-in tasks with --dsbench-data=starter."
)


def hub_url(repository: str, revision: str, path: str) -> str:
    """The address of a data set's file, on the hub or the mirror that ``HF_ENDPOINT`` names."""
    endpoint = os.environ.get("HF_ENDPOINT", "https://huggingface.co").rstrip("/")
    return f"{endpoint}/datasets/{repository}/resolve/{revision}/{path}"


def request(url: str, headers: dict[str, str] | None = None) -> "requests.Response":
    """Start a streamed GET, or say in one message why that is impossible and what to do."""
    import requests

    if os.environ.get("HF_HUB_OFFLINE", "").lower() in ("1", "true", "yes", "on"):
        raise DataError(f"{url} is not in the cache, and HF_HUB_OFFLINE is set. {OFFLINE_ADVICE}")
    try:
        response = requests.get(url, headers=headers, stream=True, timeout=TIMEOUT)
    except requests.RequestException as problem:
        raise DataError(f"Cannot reach {url} ({type(problem).__name__}). {OFFLINE_ADVICE}") from None
    if not response.ok:
        response.close()
        raise DataError(f"{url} answered HTTP {response.status_code}. {OFFLINE_ADVICE}")
    return response


def download(url: str, sha256: str, target: Path, progress: Progress) -> None:
    """Put the file at ``target``, unless it is there. Only a checked file ever has that name."""
    if target.exists():
        return
    with exclusive(target, progress):
        if target.exists():
            return
        partial = target.with_name(f"{target.name}.partial")
        progress(f"downloading {target.name}")
        # A finished part is left by a run that was ended just before the renaming.
        if not (partial.exists() and _digest(partial) == sha256):
            if not any(_continue(url, partial, progress) for _ in range(TRIES)):
                raise DataError(f"The download of {url} keeps breaking off. Run again to resume it.")
            if (found := _digest(partial)) != sha256:
                partial.unlink()
                raise DataError(f"{url} has the SHA-256 {found}, not the pinned {sha256}.")
        partial.rename(target)


def _continue(url: str, partial: Path, progress: Progress) -> bool:
    import requests

    have = partial.stat().st_size if partial.exists() else 0
    headers = {"Accept-Encoding": "identity", **({"Range": f"bytes={have}-"} if have else {})}
    with (
        request(url, headers) as response,
        partial.open("ab" if response.status_code == 206 else "wb") as file,
    ):
        total = file.tell() + int(response.headers.get("Content-Length", 0))
        shown = time.monotonic()
        try:
            for chunk in response.iter_content(1 << 16):
                file.write(chunk)
                if time.monotonic() - shown > 5:
                    shown = time.monotonic()
                    progress(f"downloading {partial.stem}: {file.tell() >> 20:,} of {total >> 20:,} MB")
        except requests.RequestException:
            return False
        except OSError as problem:
            raise DataError(f"{partial} cannot be written: {problem.strerror}") from None
    return True


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
