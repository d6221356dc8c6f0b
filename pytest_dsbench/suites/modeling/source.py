"""Fills the cache with single tasks out of the benchmark's 3 GB archive."""

import io
import re
import shutil
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import IO, Any, cast

from pytest_dsbench.core.errors import DataError
from pytest_dsbench.core.records import Progress
from pytest_dsbench.store.cache import building, exclusive
from pytest_dsbench.store.download import TRIES, download, hub_url, request
from pytest_dsbench.suites.modeling.files import Files

REPOSITORY = "liqiang888/DSBench"
REVISION = "1196d6553ec200e1262841efc89cda5954ffe89f"
ARCHIVE = "data_modeling/data.zip"
SHA256 = "bed0c7b202389597aadbbc1f8769f459119c1a662c3e11905c4ae05825876087"
_CHUNK_BYTES = 1 << 20


class _NoRanges(Exception):
    """The server, or a proxy before it, does not give the bytes that were asked for."""


class RemoteFile(io.RawIOBase):
    """A file on a server, for ``zipfile``. Reads that follow each other share one range request."""

    def __init__(self, url: str) -> None:
        self._url = url
        self._position = 0
        self._response: Any = None
        self._stream_at = self._stream_end = 0
        self.horizon = 0
        """Reads are expected to go on to this offset."""
        self._size = self._open(0, 1)

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, self._size)[whence]
        if position < 0:
            raise OSError("the file is too short")
        self._position = position
        return position

    def read(self, size: int = -1) -> bytes:
        from urllib3.exceptions import HTTPError

        end = self._size if size < 0 else min(self._position + size, self._size)
        parts, failures = [], 0
        while self._position < end:
            if not self._stream_at == self._position < self._stream_end:
                self._open(self._position, min(max(end, self.horizon), self._size))
            try:
                part = self._response.raw.read(min(end, self._stream_end) - self._position)
            except (HTTPError, OSError):
                part = b""
            if not part:
                self._stream_end = 0
                if (failures := failures + 1) == TRIES:
                    raise DataError(f"The download of {self._url} keeps breaking off. Run again to go on.")
            parts.append(part)
            self._position = self._stream_at = self._position + len(part)
        return b"".join(parts)

    def close(self) -> None:
        if self._response is not None:
            self._response.close()

    def _open(self, start: int, end: int) -> int:
        """Ask for these bytes, and give the file's size."""
        self.close()
        try:
            self._response = request(self._url, {"Range": f"bytes={start}-{end - 1}", "Accept-Encoding": "identity"})
        except DataError as problem:
            if re.search("answered HTTP (400|405|416|501)", str(problem)):
                raise _NoRanges("the server refuses range requests") from None
            raise
        span, _, size = self._response.headers.get("Content-Range", "").partition("/")
        if self._response.status_code != 206 or not span.startswith(f"bytes {start}-") or not size.isdecimal():
            self.close()
            raise _NoRanges("the server does not answer range requests")
        self._stream_at, self._stream_end = start, end
        return int(size)


def is_fetched(files: Files, *, inputs: bool) -> bool:
    return files.answers.exists() and (not inputs or files.inputs.exists())


def fetch(root: Path, wanted: Sequence[Files], progress: Progress, *, inputs: bool) -> None:
    """Get these tasks' answers and, with ``inputs``, their texts and input files."""
    if all(is_fetched(files, inputs=inputs) for files in wanted):
        return
    url, whole = hub_url(REPOSITORY, REVISION, ARCHIVE), root / "data.zip"
    with exclusive(root / "data", progress):
        if all(is_fetched(files, inputs=inputs) for files in wanted):
            return
        if not whole.exists():
            try:
                with RemoteFile(url) as remote:
                    _extract(remote, root, wanted, progress, inputs=inputs)
                return
            except (_NoRanges, zipfile.BadZipFile, zlib.error, EOFError) as problem:
                progress(f"single tasks cannot be read from {ARCHIVE} ({problem}); getting all 3 GB of it")
            download(url, SHA256, whole, progress)
        try:
            with whole.open("rb") as file:
                _extract(file, root, wanted, progress, inputs=inputs)
        except (zipfile.BadZipFile, zlib.error, EOFError) as problem:
            raise DataError(f"{whole} is damaged ({problem}). Delete it and run again.") from None


def _extract(
    file: RemoteFile | IO[bytes], root: Path, wanted: Sequence[Files], progress: Progress, *, inputs: bool
) -> None:
    """``zipfile`` checks each member's CRC-32. A folder gets its name only when all of it has passed."""
    with zipfile.ZipFile(cast(IO[bytes], file)) as archive:
        starts = sorted(member.header_offset for member in archive.infolist())
        ends = dict(zip(starts, [*starts[1:], archive.start_dir], strict=True))

        def copy(member: zipfile.ZipInfo, target: Path) -> None:
            if isinstance(file, RemoteFile):
                file.horizon = ends[member.header_offset]
            with archive.open(member) as source, target.open("wb") as copied:
                shutil.copyfileobj(source, copied, _CHUNK_BYTES)
            target.chmod(0o644)  # Root's sandboxes run as another user, whatever the umask was.

        def members(path: Path) -> list[zipfile.ZipInfo]:
            """The file at this path, or the files directly in this folder."""
            place = PurePosixPath(path.relative_to(root).as_posix())
            names = ((member, PurePosixPath(member.filename)) for member in archive.infolist() if not member.is_dir())
            found = [member for member, name in names if place in (name, name.parent) and name.name[0] != "."]
            if not found:
                progress(f"{ARCHIVE} has no {place}")
            return found

        for files in wanted:
            folders = [folder for folder in (files.answers.parent, *[files.inputs] * inputs) if not folder.exists()]
            contents = {folder: found for folder in folders if (found := members(folder))}
            if size := sum(member.compress_size for found in contents.values() for member in found):
                progress(f"getting {files.inputs.name} from {REPOSITORY} ({size / 1e6:,.1f} MB, once)")
            with _writing(root):
                if files.inputs in contents and files.text:
                    files.text.parent.mkdir(parents=True, exist_ok=True)
                    for member in members(files.text):
                        copy(member, files.text)
                for folder, found in contents.items():
                    folder.parent.mkdir(parents=True, exist_ok=True)
                    with building(folder) as draft:
                        for member in found:
                            copy(member, draft / PurePosixPath(member.filename).name)


@contextmanager
def _writing(root: Path) -> Iterator[None]:
    try:
        yield
    except OSError as problem:
        raise DataError(f"The cache {root} cannot be written: {problem.strerror or problem}") from None
