"""Takes out of a run whatever gives a right answer away, for a site that others may read."""

from dataclasses import replace
from typing import Any

from pytest_dsbench.core.errors import Status
from pytest_dsbench.core.records import PART, Result, Scalar
from pytest_dsbench.reports import evidence
from pytest_dsbench.store.folder import RunInfo, StoredRun

_LEFT_OUT = "left out of this export"
_MAY_QUOTE_GOLD = {
    Status.PASSED,
    Status.WRONG_ANSWER,
    Status.INVALID,
    Status.UNDECIDED,
    Status.DATA_ERROR,
    Status.ENVIRONMENT_ERROR,
    Status.JUDGE_ERROR,
    Status.INTERNAL_ERROR,
}
_GOLD_KINDS = {*evidence.KINDS, "gold", "log"}
_TASKS_KINDS = {"system", "prompt", "question"}


def without_gold(run: StoredRun) -> StoredRun:
    """A grader's message and details may quote what it expected."""
    return replace(run, results=[_result(result) for result in run.results])


def item_without_gold(item: dict[str, Any], info: RunInfo) -> dict[str, Any]:
    """Of an item's excerpts. The reference agent's answers are gold themselves."""
    blocks = [block for block in item["blocks"] if block["kind"] not in _GOLD_KINDS]
    if "reference" in (info.agent, info.fingerprint.get("agent.identity")):
        blocks = [block for block in blocks if block["kind"] in _TASKS_KINDS]
    return item | {"blocks": blocks, "without_gold": True}


def _result(result: Result) -> Result:
    details: dict[str, Scalar] = {}
    for name, value in result.details.items():
        if name in ("repair", "official_passed") or (name.startswith(PART) and not isinstance(value, str)):
            details[name] = value
        elif name == "known_fault":
            details[name] = _LEFT_OUT
    return replace(result, details=details, message=_LEFT_OUT if result.status in _MAY_QUOTE_GOLD else result.message)
