"""The known faults of the benchmark's data, as ``errata.toml`` lists them."""

import tomllib
from hashlib import sha256
from pathlib import Path

_ERRATA = tomllib.loads((Path(__file__).parent / "errata.toml").read_text(encoding="utf-8"))

BROKEN: dict[str, str] = {name: entry["reason"] for entry in _ERRATA["broken"] for name in entry["questions"]}
"""Why a question cannot be answered, by its id."""
VERIFIED_EDITION = f"verified v1-{sha256(ascii(sorted(BROKEN)).encode()).hexdigest()[:12]}"
"""It changes with the questions that the edition leaves out."""
WITHHELD: frozenset[str] = frozenset(name for entry in _ERRATA["withheld"] for name in entry["files"])
CUT_SHORT: dict[str, dict[str, str]] = {
    name: fix for entry in _ERRATA["cut_short"] for name, fix in entry["questions"].items()
}
_LOGOS = tuple(digest for entry in _ERRATA["pictures"] for digest in entry["digests"])


def restored(question_id: str, text: str) -> str:
    """With its last character, if this is the text that is known to lack it."""
    fix = CUT_SHORT.get(question_id)
    if fix and sha256("".join(text.split()).encode(errors="replace")).hexdigest().startswith(fix["digest"]):
        return text + fix["append"]
    return text


def is_logo(picture: bytes) -> bool:
    return sha256(picture).hexdigest().startswith(_LOGOS)
