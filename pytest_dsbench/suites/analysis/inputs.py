"""Which of a challenge's files an agent may have. Both modes get their files from here alone."""

import os
import re
from pathlib import Path

from pytest_dsbench.extend import DataError, Image
from pytest_dsbench.suites.analysis.challenges import Challenge
from pytest_dsbench.suites.analysis.errata import WITHHELD

KINDS = {"workbook": (".xlsx", ".xlsm", ".xlsb"), "table": (".csv", ".tsv"), "image": (".jpg", ".jpeg", ".png")}
BOOKS = ("workbook", "table")
"""The kinds that become text."""
MAX_IMAGE_BYTES = 20 << 20

_DESCRIPTIONS = {"workbook": "workbook (.xlsx, .xlsm or .xlsb)", "image": "image (.jpg)"}
_TEXTS = re.compile(r"(introduction|question[0-9]+)\.txt.*", re.IGNORECASE)
"""With the backups that editors leave."""
_LITTER = ("thumbs.db", "desktop.ini", "__pycache__", "__macosx")
_WORKING = re.compile(r".*solution.*|.*\.(py|r|rmd|qmd|jl|sh)", re.IGNORECASE)
"""An author's own way to the answers, most likely."""
_WORKED_SOLUTION = "precise-debt-modelling-model-citizn"
_SIGNATURES = {b"\xff\xd8\xff": "image/jpeg", b"\x89PNG\r\n\x1a\n": "image/png"}


def is_withheld(name: str, challenge: str = "") -> bool:
    """``challenge`` is the label of one of the benchmark's."""
    name = name.lower()
    is_listed = f"{challenge}/{name}" in WITHHELD
    return is_listed or "answer" in name or name.endswith(".ipynb") or name.startswith(_WORKED_SOLUTION)


def kind_of(path: Path) -> str | None:
    """The kinds are those that a prompt can show."""
    return next((kind for kind, endings in KINDS.items() if path.suffix.lower() in endings), None)


def given_files(challenge: Challenge) -> list[Path]:
    """In the same order on every machine. Those of no ``kind_of``, folders too, need a sandbox. It never raises."""
    return [path for path in _candidates(challenge) if os.path.isfile(path) or _has_entries(path)]


def require_files(challenge: Challenge, texts: str = "") -> list[Path]:
    """The given files, or an error that names what is missing. ``texts`` are the challenge's own."""
    files = given_files(challenge)
    kinds = {kind_of(path) for path in files}
    if challenge.files is not None:
        missing = [f"file {name}" for name in challenge.files if not _is_given(challenge.folder / name, files)]
    elif entry := challenge.indexed:
        missing = [_DESCRIPTIONS[kind] for kind in entry["needs"] if kind not in kinds]
    else:
        named = re.findall(r"[\w-]{1,200}\.xls[xmb]\b", texts) if not _has_workbook(files) else []
        missing = [f"workbook {name}" for name in dict.fromkeys(named) if not is_withheld(name)]
    if missing:
        verb = "is" if len(missing) == 1 else "are"
        raise DataError(f"challenge {challenge.id}'s {' and '.join(missing)} {verb} missing from {challenge.folder}")
    for path in _candidates(challenge):
        if not path.exists():
            raise DataError(f"{path} is a link to a file that is missing")
        if path.suffix.lower() == ".numbers" and "workbook" not in kinds:
            raise DataError(f"{path} is in a format that cannot be read; save it as .xlsx")
        for inner in path.rglob("*") if path.is_dir() else ():
            if inner.is_symlink() or is_withheld(inner.name) or _WORKING.fullmatch(inner.name):
                raise DataError(f"{inner} could show the answers, and its folder is given whole; move it out")
    return files


def read_image(path: Path) -> Image:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_IMAGE_BYTES + 1)
    except OSError as problem:
        raise DataError(f"{path} cannot be read: {problem.strerror}") from None
    if len(data) > MAX_IMAGE_BYTES:
        raise DataError(f"{path} is larger than the limit of {MAX_IMAGE_BYTES >> 20} MB for an image")
    kind = media_type(data)
    if not kind:
        raise DataError(f"{path} is neither a JPEG nor a PNG image")
    return Image(path.name, kind, data)


def media_type(image: bytes) -> str | None:
    return next((kind for signature, kind in _SIGNATURES.items() if image.startswith(signature)), None)


def _is_given(path: Path, files: list[Path]) -> bool:
    """Raises for a file that is there but withheld, which must not be called missing."""
    if not os.path.exists(path):
        return False
    if not any(path.is_relative_to(given) for given in files):
        raise DataError(f'{path} is listed in "files", but its name keeps it from the agent; rename it')
    return True


def _has_workbook(files: list[Path]) -> bool:
    """Also in a subfolder."""
    inner = [path for folder in files if folder.is_dir() for path in folder.rglob("*")]
    return any(kind_of(path) == "workbook" for path in (*files, *inner))


def _has_entries(path: Path) -> bool:
    return os.path.isdir(path) and any(path.glob("*"))


def _candidates(challenge: Challenge) -> list[Path]:
    try:
        return [path for path in sorted(challenge.folder.iterdir()) if _is_data(path, challenge)]
    except (OSError, RuntimeError):
        return []


def _is_data(path: Path, challenge: Challenge) -> bool:
    # "~$" starts Excel's lock files, and "._" the side files of macOS.
    if path.name.startswith((".", "~$")) or path.name.lower() in _LITTER or _TEXTS.fullmatch(path.name):
        return False
    real, label = path.resolve(), challenge.label if challenge.indexed else ""
    if is_withheld(path.name, label) or is_withheld(real.name, label):
        return False
    listing = challenge.folder.parents[1] / "data.json"
    if any(private.resolve().is_relative_to(real) for private in (listing, challenge.folder)):
        return False
    if kind_of(path):
        return True
    if challenge.indexed:  # The benchmark gives no other kind of file.
        return False
    is_working = _WORKING.fullmatch(path.name) or _WORKING.fullmatch(real.name)
    return not is_working or path.name in (challenge.files or ())
