"""Turns one file into what a judge can take in: ``python showing.py FILE FOLDER``.

It writes text to FOLDER/text, and pictures to FOLDER/0.png and so on. Each picture is drawn anew, so that no file of
an agent's can make the judge's server refuse a request.
"""

import html
import re
import sys
import zipfile
from collections.abc import Iterator
from importlib import import_module
from itertools import islice
from pathlib import Path
from typing import Any

MOST_PICTURES = 4
_SIDE = 1280
_MOST_ROWS = 2000
_MOST_CHARACTERS = 200_000


def _pieces(path: Path) -> Iterator[Any]:
    """Lines of text, and Pillow's images."""
    ending = path.suffix.lower()
    if ending in (".xlsx", ".xlsm"):
        yield from _workbook(path)
    elif ending in (".docx", ".pptx"):
        yield from _document(path)
    elif ending == ".parquet":
        yield import_module("polars").read_parquet(path, n_rows=_MOST_ROWS).write_csv()
    elif ending == ".pdf":
        for number, page in enumerate(islice(import_module("pypdfium2").PdfDocument(path), 100)):
            yield page.get_textpage().get_text_range()
            if number < MOST_PICTURES:
                yield page.render(scale=_SIDE / max(page.get_size())).to_pil()
    else:
        yield import_module("PIL.Image").open(path)


def _workbook(path: Path) -> Iterator[str]:
    load = import_module("openpyxl").load_workbook
    for values, formulas in zip(load(path, data_only=True).worksheets, load(path).worksheets, strict=True):
        yield f"Sheet {values.title}"
        for row in formulas.iter_rows(max_row=min(formulas.max_row, _MOST_ROWS), max_col=min(formulas.max_column, 200)):
            cells = []
            for cell in row:
                result = values[cell.coordinate].value
                if cell.data_type == "f" and result is not None:
                    cells.append(f"{cell.coordinate}: {cell.value} gives {result}")
                elif cell.value is not None:
                    cells.append(f"{cell.coordinate}: {cell.value}")
            if cells:
                yield " | ".join(cells)


def _document(path: Path) -> Iterator[Any]:
    with zipfile.ZipFile(path) as package:
        for name in sorted(package.namelist(), key=lambda name: (len(name), name)):
            if re.fullmatch(r"word/document\.xml|ppt/slides/slide\d+\.xml", name):
                paragraphs = re.sub(r"</\w+:p>", "\n", package.read(name).decode())
                yield html.unescape(re.sub(r"<[^>]*>", "", paragraphs))
            elif re.fullmatch(r"\w+/media/.*\.(png|jpe?g)", name):
                yield import_module("PIL.Image").open(package.open(name))


def _save(picture: Any, path: Path) -> None:
    """On white, and square enough for every provider."""
    picture = picture.convert("RGBA")
    picture.thumbnail((_SIDE, _SIDE))
    least = max(64, max(picture.size) // 10)
    page = import_module("PIL.Image").new("RGB", (max(picture.width, least), max(picture.height, least)), "white")
    page.paste(picture, mask=picture)
    page.save(path)
    if path.stat().st_size > 2 << 20:
        page.quantize().save(path)


def main(file: str, folder: str) -> None:
    Path(folder).mkdir()
    lines, pictures = [], 0
    for piece in _pieces(Path(file)):
        if isinstance(piece, str):
            lines.append(piece)
        elif pictures < MOST_PICTURES:
            _save(piece, Path(folder, f"{pictures}.png"))
            pictures += 1
    Path(folder, "text").write_text("\n".join(lines)[:_MOST_CHARACTERS], errors="replace")
    print(f"\n{pictures}")


if __name__ == "__main__":
    main(*sys.argv[1:])
