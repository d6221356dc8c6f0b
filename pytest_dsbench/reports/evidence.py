"""What the pages show of a failure's ``evidence.json``: the reference, the failing check and the tests."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from pytest_dsbench.core.records import Evidence

KINDS = ("reference", "check", "finding", "tests", "expected")
"""Of its blocks, and of the expected picture's. They are the task's own, and no part of a transcript."""


def evidence_blocks(path: Path) -> Iterator[dict[str, Any]]:
    """The block ``check`` has the tests' function that failed, and the ``marked`` lines of its statement, from 1."""
    try:
        evidence = msgspec.convert(json.loads(path.read_bytes()), Evidence)
    except (OSError, ValueError, RecursionError):
        yield {"kind": "error", "text": f"{path.name} is damaged, so the reference cannot be shown"}
        return
    if evidence.reference:
        yield {"kind": "reference", "text": evidence.reference.strip("\n"), "language": "python"}
    lines = evidence.tests.split("\n")
    match evidence.failed_lines:
        case (first, last) if 0 < first <= last <= len(lines):
            start, end = _function_around(lines, first, last)
            text = "\n".join(lines[start:end]).rstrip()
            yield {"kind": "check", "text": text, "language": "python", "marked": [first - start, last - start]}
    if evidence.finding:
        yield {"kind": "finding", "text": evidence.finding}
    if evidence.tests:
        yield {"kind": "tests", "text": evidence.tests.strip("\n"), "language": "python"}


def _function_around(lines: list[str], first: int, last: int) -> tuple[int, int]:
    """The slice from the last unindented line up to ``first`` to the next one after ``last``."""
    starts = [place for place, line in enumerate(lines) if line[:1].isalpha()]
    start = max((place for place in starts if place < first), default=0)
    return start, min((place for place in starts if place >= last), default=len(lines))
