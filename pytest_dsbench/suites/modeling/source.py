"""Fills the cache with single tasks out of the benchmark's 3 GB archive."""

import io
import shutil
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import IO, cast

from pytest_dsbench.extend import DataError, HubFile, NoRanges, Progress, building, exclusive
from pytest_dsbench.suites.modeling import seals
from pytest_dsbench.suites.modeling.files import Files

REPOSITORY = "liqiang888/DSBench"
REVISION = "1196d6553ec200e1262841efc89cda5954ffe89f"
ARCHIVE = "data_modeling/data.zip"
SHA256 = "bed0c7b202389597aadbbc1f8769f459119c1a662c3e11905c4ae05825876087"
_CHUNK_BYTES = 1 << 20
_BLOCK_BYTES = 32 << 20
_TRIES = 4


class RemoteFile(io.RawIOBase):
    """For ``zipfile``. ``HfFileSystem`` would take a proxy's whole 3 GB for the range that it asked for."""

    def __init__(self, file: HubFile) -> None:
        self._file = file
        self._position = self._block_start = 0
        self.horizon = 0
        """Reads are expected to go on to this offset."""
        self._block, self._size = file.read(0, 1)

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
        end = self._size if size < 0 else min(self._position + size, self._size)
        parts = []
        while self._position < end:
            if not 0 <= self._position - self._block_start < len(self._block):
                self._read_block(min(max(end, self.horizon), self._position + _BLOCK_BYTES, self._size))
            parts.append(self._block[self._position - self._block_start : end - self._block_start])
            self._position += len(parts[-1])
        return b"".join(parts)

    def _read_block(self, end: int) -> None:
        for _ in range(_TRIES):
            self._block, self._block_start = self._file.read(self._position, end)[0], self._position
            if self._block:
                return
        raise DataError(f"The download of {self._file.url} keeps breaking off. Run again to go on.")


def is_fetched(files: Files, *, inputs: bool) -> bool:
    return files.answers.exists() and (not inputs or files.inputs.exists())


def fetch(root: Path, wanted: Mapping[Files, bool], progress: Progress) -> None:
    """Get these tasks' answers and, for those that map to true, their texts and input files."""
    if all(is_fetched(files, inputs=inputs) for files, inputs in wanted.items()):
        return
    archive, whole = HubFile(REPOSITORY, REVISION, ARCHIVE), root / "data.zip"
    with exclusive(root / "data", progress):
        if all(is_fetched(files, inputs=inputs) for files, inputs in wanted.items()):
            return
        if not whole.exists():
            try:
                with RemoteFile(archive) as remote:
                    _extract(remote, root, wanted, progress)
                return
            except (NoRanges, zipfile.BadZipFile, zlib.error, EOFError) as problem:
                progress(f"single tasks cannot be read from {ARCHIVE} ({problem}); getting all 3 GB of it")
            archive.download(SHA256, whole, progress)
        try:
            with whole.open("rb") as file:
                _extract(file, root, wanted, progress)
        except (zipfile.BadZipFile, zlib.error, EOFError) as problem:
            raise DataError(f"{whole} is damaged ({problem}). Delete it and run again.") from None


def _extract(file: RemoteFile | IO[bytes], root: Path, wanted: Mapping[Files, bool], progress: Progress) -> None:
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

        for files, inputs in wanted.items():
            folders = [folder for folder in (files.answers.parent, *[files.inputs] * inputs) if not folder.exists()]
            contents = {folder: found for folder in folders if (found := members(folder))}
            if size := sum(member.compress_size for found in contents.values() for member in found):
                progress(f"getting {files.inputs.name} from {REPOSITORY} ({size / 1e6:,.1f} MB, once)")
            with writing(root):
                if files.inputs in contents and files.text:
                    files.text.parent.mkdir(parents=True, exist_ok=True)
                    for member in members(files.text):
                        copy(member, files.text)
                for folder, found in contents.items():
                    folder.parent.mkdir(parents=True, exist_ok=True)
                    with building(folder) as draft:
                        for member in found:
                            copy(member, draft / PurePosixPath(member.filename).name)
                        seals.forget(root, folder)
                seals.changes(root, files)


@contextmanager
def writing(root: Path) -> Iterator[None]:
    """Words the trouble with a folder of the cache."""
    try:
        yield
    except OSError as problem:
        raise DataError(f"The cache {root} cannot be written: {problem.strerror or problem}") from None
