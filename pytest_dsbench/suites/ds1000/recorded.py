"""Reads the answer files that DS-1000's authors publish, which name a problem by its number."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from pytest_dsbench.extend import Task


def ids_by_number(tasks: Iterable[Task]) -> dict[int, str]:
    endings = {task.id: task.id.rpartition("-")[2] for task in tasks}
    return {int(ending): task_id for task_id, ending in endings.items() if re.fullmatch(r"\d{3,}", ending)}


def answer_in(line: Mapping[str, Any], ids: Mapping[int, str]) -> tuple[str, str] | None:
    """See ``Suite.recorded_answer``."""
    if "code" not in line:
        return None
    code, metadata = line["code"], line.get("metadata")
    given = metadata.get("problem_id") if isinstance(metadata, dict) else None
    number = re.fullmatch(r"(\d{1,9})(\.0*)?", str(given).strip(), re.ASCII)
    if not number:
        raise ValueError("metadata.problem_id must be a whole number")
    first = code[0] if isinstance(code, list) and code else code
    if not isinstance(first, str):
        raise ValueError('"code" must be text, or a list of texts')
    return ids.get(int(number[1]), f"with problem_id {number[1]}"), first
