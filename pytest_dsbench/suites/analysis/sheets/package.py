"""The zip file that every workbook is, and the limits on it."""

import posixpath
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from struct import error as StructError
from xml.etree import ElementTree

from pytest_dsbench.core.errors import DataError

MAX_FILE_BYTES = 100 << 20
MAX_UNPACKED_BYTES = 256 << 20

_COMPOUND_FILE = b"\xd0\xcf\x11\xe0"
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, ElementTree.ParseError, StructError, LookupError, ValueError)


def check_size(path: Path) -> None:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise DataError(f"{path} is larger than the limit of {MAX_FILE_BYTES >> 20} MB")


@contextmanager
def opened(path: Path) -> Iterator[zipfile.ZipFile]:
    """Whatever goes wrong while reading becomes an error that names the file."""
    with path.open("rb") as file:
        if file.read(4) == _COMPOUND_FILE:
            raise DataError(f"{path} is encrypted, or in the old .xls format; save it as .xlsx without a password")
    try:
        with zipfile.ZipFile(path) as package:
            members = package.infolist()
            if any(member.flag_bits & 1 for member in members):
                raise DataError(f"{path} is encrypted; save it without a password")
            # zipfile never gives more than a member's stated size.
            if sum(member.file_size for member in members) > MAX_UNPACKED_BYTES:
                raise DataError(f"{path} is too large: it unpacks to over the limit of {MAX_UNPACKED_BYTES >> 20} MB")
            main_part(package)
            yield package
    except (*_DAMAGE, NotImplementedError) as problem:
        raise DataError(f"{path} is corrupt or not a workbook: {problem}") from None


def main_part(package: zipfile.ZipFile) -> str:
    parts = [target for kind, target in links(package, "").values() if kind == "officeDocument"]
    return package.getinfo(parts[0] if parts else "xl/workbook.xml").filename


def links(package: zipfile.ZipFile, part: str) -> dict[str, tuple[str, str]]:
    """The kind and name of each part that ``part`` refers to, by id."""
    folder, name = posixpath.split(part)
    listing = posixpath.join(folder, "_rels", f"{name}.rels")
    if listing not in package.NameToInfo:
        return {}
    return {
        link.attrib["Id"]: (
            link.attrib["Type"].rpartition("/")[2],
            posixpath.normpath(posixpath.join(folder, link.attrib["Target"])).lstrip("/"),
        )
        for link in ElementTree.fromstring(package.read(listing))
    }


def linked(package: zipfile.ZipFile, part: str, kind: str) -> list[str]:
    return [name for found, name in links(package, part).values() if found == kind and name in package.NameToInfo]
