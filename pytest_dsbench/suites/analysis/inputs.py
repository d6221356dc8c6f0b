"""Which of a challenge's files an agent may have. Both modes get their files from here alone."""

import re
from pathlib import Path

from pytest_dsbench.core.errors import DataError
from pytest_dsbench.core.records import Image
from pytest_dsbench.suites.analysis.challenges import Challenge
from pytest_dsbench.suites.analysis.errata import WITHHELD

KINDS = {"workbook": (".xlsx", ".xlsm", ".xlsb"), "table": (".csv", ".tsv"), "image": (".jpg", ".jpeg", ".png")}
MAX_IMAGE_BYTES = 20 << 20

_DESCRIPTIONS = {"workbook": "workbook (.xlsx, .xlsm or .xlsb)", "image": "image (.jpg)"}
_UNREADABLE = (".xls", ".ods", ".numbers")
_WORKED_SOLUTION = "precise-debt-modelling-model-citizn"
_SIGNATURES = {b"\xff\xd8\xff": "image/jpeg", b"\x89PNG\r\n\x1a\n": "image/png"}


def is_withheld(name: str, challenge: str = "") -> bool:
    """``challenge`` is the label of one of the benchmark's."""
    name = name.lower()
    is_listed = f"{challenge}/{name}" in WITHHELD
    return is_listed or "answer" in name or name.endswith(".ipynb") or name.startswith(_WORKED_SOLUTION)


def kind_of(path: Path) -> str | None:
    return next((kind for kind, endings in KINDS.items() if path.suffix.lower() in endings), None)


def given_files(challenge: Challenge) -> list[Path]:
    """In the same order on every machine. It never raises."""
    return [path for path in _candidates(challenge) if kind_of(path) and kind_of(path.resolve()) and path.is_file()]


def require_files(challenge: Challenge, texts: str = "") -> list[Path]:
    """The given files, or an error that names what is missing. ``texts`` are the challenge's own."""
    files = given_files(challenge)
    kinds = {kind_of(path) for path in files}
    if challenge.files is not None:
        missing = [f"file {name}" for name in challenge.files if challenge.folder / name not in files]
    elif entry := challenge.indexed:
        missing = [_DESCRIPTIONS[kind] for kind in entry["needs"] if kind not in kinds]
    else:
        named = re.findall(r"[\w-]{1,200}\.xls[xmb]\b", texts) if "workbook" not in kinds else []
        missing = [f"workbook {name}" for name in dict.fromkeys(named) if not is_withheld(name)]
    if missing:
        verb = "is" if len(missing) == 1 else "are"
        raise DataError(f"challenge {challenge.id}'s {' and '.join(missing)} {verb} missing from {challenge.folder}")
    for path in _candidates(challenge):
        if kind_of(path) and not path.exists():
            raise DataError(f"{path} is a link to a file that is missing")
        if path.suffix.lower() in _UNREADABLE and "workbook" not in kinds:
            raise DataError(f"{path} is in a format that cannot be read; save it as .xlsx")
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


def _candidates(challenge: Challenge) -> list[Path]:
    try:
        # "~$" starts Excel's lock files, and "._" the side files of macOS.
        paths = [path for path in sorted(challenge.folder.iterdir()) if not path.name.startswith((".", "~$"))]
        label = challenge.label if challenge.indexed else ""
        return [path for path in paths if not any(is_withheld(each.name, label) for each in (path, path.resolve()))]
    except (OSError, RuntimeError):
        return []
