"""Fills the cache with the analysis half of DSBench."""

import shutil
import stat
import zipfile
import zlib
from pathlib import Path, PurePosixPath

from pytest_dsbench.extend import DataError, HubFile, Progress, building, download, exclusive
from pytest_dsbench.suites.analysis.challenges import FOLDER, INDEX
from pytest_dsbench.suites.analysis.inputs import is_withheld

REPOSITORY = "liqiang888/DSBench"
REVISION = "1196d6553ec200e1262841efc89cda5954ffe89f"
CHECKSUMS = {
    "data.json": "ff822b69d46e08b384fa9b93ff39762c33b9887d315a5653bb536aeaba7572ea",
    "data.zip": "3a53d89bf0307978522d684fc2b49c8697a754444c0c2dd2e4771d0d8fdfb4e0",
}
LISTING_URL = "https://raw.githubusercontent.com/LiqiangJing/DSBench/ba786096137a5108af11c016ad3f09cdb97beefd/data_analysis/data.json"
"""The copy that its checksum was taken from."""
MAX_UNPACKED_BYTES = 1 << 30


def fetch(folder: Path, progress: Progress) -> None:
    """``folder`` exists only once it is whole."""
    if folder.exists():
        return
    with exclusive(folder, progress):
        if folder.exists():
            return
        progress(f"getting the analysis questions of {REPOSITORY} (8 MB, once; for non-commercial use only)")
        downloads = folder.with_name(f"{folder.name}.downloads")
        archive, listing = (HubFile(REPOSITORY, REVISION, f"{FOLDER}/{name}") for name in ("data.zip", "data.json"))
        archive.download(CHECKSUMS["data.zip"], downloads / "data.zip", progress)
        try:  # The hub comes first, as some can reach nothing but a mirror of it.
            listing.download(CHECKSUMS["data.json"], downloads / "data.json", progress)
        except DataError:
            download(LISTING_URL, CHECKSUMS["data.json"], downloads / "data.json", progress)
        try:
            with building(folder) as draft:
                unpack(downloads / "data.zip", draft)
                shutil.copyfile(downloads / "data.json", draft / "data.json")
        except OSError as problem:
            raise DataError(f"{folder} cannot be written: {problem.strerror}") from None
        shutil.rmtree(downloads)


def unpack(archive: Path, target: Path) -> None:
    """Only the listed challenges' own files, without the withheld ones."""
    try:
        with zipfile.ZipFile(archive) as zipped:
            if sum(member.file_size for member in zipped.infolist()) > MAX_UNPACKED_BYTES:
                raise DataError(f"{archive} unpacks to more than {MAX_UNPACKED_BYTES >> 20:,} MB")
            for member in zipped.infolist():
                path = PurePosixPath(member.filename.replace("\\", "/"))
                if path.is_absolute() or ".." in path.parts or stat.S_ISLNK(member.external_attr >> 16):
                    raise DataError(f"{archive} holds {member.filename!r}, which is a link or leads out of its folder")
                if _is_wanted(path) and not member.is_dir():
                    (target / path).parent.mkdir(parents=True, exist_ok=True)
                    with zipped.open(member) as packed, (target / path).open("wb") as file:
                        shutil.copyfileobj(packed, file)
    except (zipfile.BadZipFile, zlib.error, EOFError) as problem:
        raise DataError(f"{archive} is damaged ({problem}); delete it and run again") from None


def _is_wanted(path: PurePosixPath) -> bool:
    match path.parts:
        case ("data", challenge, name):
            is_listed = challenge in INDEX["challenges"] and not name.startswith(".")
            return is_listed and not is_withheld(name, f"c{int(challenge):02d}")
    return False
