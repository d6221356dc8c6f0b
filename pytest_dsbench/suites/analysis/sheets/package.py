"""The zip file that every workbook is, and the limits on it."""

import posixpath
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from struct import error as StructError
from urllib.parse import unquote
from xml.etree import ElementTree

from pytest_dsbench.extend import DataError

MAX_FILE_BYTES = 100 << 20
MAX_UNPACKED_BYTES = 256 << 20

_COMPOUND_FILE = b"\xd0\xcf\x11\xe0"
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, ElementTree.ParseError, StructError, LookupError, ValueError)


class Package(zipfile.ZipFile):
    """Finds parts as Excel does: whatever their letter case, slashes and percent signs."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._names = {_spelling(name): name for name in self.namelist()}
        self.missing: set[str] = set()
        """The parts that ``linked`` was asked for and could not find."""

    @cached_property
    def main(self) -> str:
        parts = [target for kind, target in self.links("").values() if kind == "officeDocument"]
        return self.getinfo(parts[0] if parts else self._find("xl/workbook.xml")).filename

    def links(self, part: str) -> dict[str, tuple[str, str]]:
        """The kind and name of each part that ``part`` refers to, by id."""
        folder, name = posixpath.split(part.replace("\\", "/"))
        listing = self._find(posixpath.join(folder, "_rels", f"{name}.rels"))
        if listing not in self.NameToInfo:
            return {}
        return {
            link.attrib["Id"]: (
                link.attrib["Type"].rpartition("/")[2],
                self._find(posixpath.normpath(posixpath.join(folder, link.attrib["Target"].replace("\\", "/")))),
            )
            for link in ElementTree.fromstring(self.read(listing))
            if link.get("TargetMode") != "External"
        }

    def linked(self, part: str, kind: str) -> list[str]:
        names = [name for found, name in self.links(part).values() if found == kind]
        self.missing.update(name for name in names if name not in self.NameToInfo)
        return [name for name in names if name in self.NameToInfo]

    def sheet_part(self, name: str, link: str) -> str | None:
        """The part that holds this sheet's cells, or ``None`` if it is a chart or a dialog."""
        kind, part = self.links(self.main).get(link, ("", ""))
        if part not in self.NameToInfo:
            raise ValueError(f"the part that holds its sheet {name!r} is missing")
        return None if kind in ("chartsheet", "dialogsheet") else part

    def _find(self, name: str) -> str:
        return self._names.get(_spelling(name), name.lstrip("/"))


def _spelling(name: str) -> str:
    return unquote(name).replace("\\", "/").lstrip("/").lower()


def check_size(path: Path) -> None:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise DataError(f"{path} is larger than the limit of {MAX_FILE_BYTES >> 20} MB")


@contextmanager
def opened(path: Path) -> Iterator[Package]:
    """Whatever goes wrong while reading becomes an error that names the file."""
    with path.open("rb") as file:
        if file.read(4) == _COMPOUND_FILE:
            raise DataError(f"{path} is encrypted, or in the old .xls format; save it as .xlsx without a password")
    try:
        with Package(path) as package:
            members = package.infolist()
            if any(member.flag_bits & 1 for member in members):
                raise DataError(f"{path} is encrypted; save it without a password")
            # zipfile never gives more than a member's stated size.
            if sum(member.file_size for member in members) > MAX_UNPACKED_BYTES:
                raise DataError(f"{path} is too large: it unpacks to over the limit of {MAX_UNPACKED_BYTES >> 20} MB")
            yield package
    except (*_DAMAGE, NotImplementedError) as problem:
        raise DataError(f"{path} is corrupt or not a workbook: {problem}") from None
