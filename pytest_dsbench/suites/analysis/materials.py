"""What a challenge's questions share: its files, read and checked once."""

import posixpath
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from pytest_dsbench.extend import Image, Scalar
from pytest_dsbench.suites.analysis.inputs import BOOKS, MAX_IMAGE_BYTES, kind_of, media_type, read_image
from pytest_dsbench.suites.analysis.prompt import PROMPT_VERSION
from pytest_dsbench.suites.analysis.sheets import package
from pytest_dsbench.suites.analysis.sheets.fills import speaks_of_fills
from pytest_dsbench.suites.analysis.sheets.grid import MISSING_PARTS, Sheet
from pytest_dsbench.suites.analysis.sheets.render import cached

MAX_PICTURES = 20
"""Of those in a challenge's workbooks."""


@dataclass(frozen=True)
class Materials:
    books: Mapping[str, Sequence[Sheet]]
    """Workbooks and tables, by file name."""
    images: Sequence[Image]
    left_out: Sequence[str]
    """The embedded pictures that cannot be attached."""

    @property
    def details(self) -> dict[str, Scalar]:
        """What a result must say of them."""
        missing = [
            f"{part} of {name}"
            for name, sheets in self.books.items()
            for sheet in sheets
            if sheet.heading == MISSING_PARTS
            for part in sheet.lines
        ]
        lists = {"workbook_parts_missing": missing, "pictures_left_out": self.left_out}
        return {key: ", ".join(names) for key, names in lists.items() if names}


def read_materials(files: Sequence[Path], texts: str) -> Materials:
    """``texts`` are the challenge's introduction and questions."""
    fills = speaks_of_fills(texts)
    images = [read_image(path) for path in files if kind_of(path) == "image"]
    books = {path: cached(path, PROMPT_VERSION, fills=fills) for path in files if kind_of(path) in BOOKS}
    room, left_out = len(images) + MAX_PICTURES, []
    for path, sheets in books.items():
        parts = dict.fromkeys(part for sheet in sheets for part in sheet.pictures)
        if not parts:
            continue
        with package.opened(path) as opened:
            for part in parts:
                name, data = f"{path.stem}-{posixpath.basename(part)}", opened.read(part)
                kind = media_type(data)
                if kind and len(data) <= MAX_IMAGE_BYTES and len(images) < room:
                    images.append(Image(name, kind, data))
                else:
                    left_out.append(name)
    return Materials({path.name: sheets for path, sheets in books.items()}, images, left_out)
