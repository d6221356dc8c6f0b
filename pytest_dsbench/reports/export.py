"""Results as one flat table, for spreadsheets and data frames."""

import csv
from dataclasses import fields
from pathlib import Path
from typing import Any

from pytest_dsbench.core.records import Result, Usage
from pytest_dsbench.store.folder import Run, split_item

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def write_csv(run: Run, path: Path) -> None:
    columns = _columns(run)
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(columns)
        writer.writerows(map(_inert, row) for row in zip(*columns.values(), strict=True))


def write_parquet(run: Run, path: Path) -> None:
    import pyarrow
    import pyarrow.parquet

    columns = _columns(run)
    for name, values in columns.items():
        if len({type(value) for value in values} - {type(None)}) > 1 and {str, bool} & set(map(type, values)):
            columns[name] = [None if value is None else str(value) for value in values]
    pyarrow.parquet.write_table(pyarrow.table(columns), path)


def _columns(run: Run) -> dict[str, list[Any]]:
    """A row for every selected item, so that an incomplete run cannot pass for a whole one."""
    rows = {(result.suite, result.name): _row(result) for result in run.results}
    names = ["agent", *dict.fromkeys(name for row in rows.values() for name in row)]
    table = []
    for suite, item in run.info.items:
        task, epoch = split_item(item)
        unfinished = {"suite": suite, "task": task, "epoch": epoch, "outcome": "unfinished"}
        table.append({"agent": run.info.agent, **rows.get((suite, item), unfinished)})
    names = names if rows else [*names, "suite", "task", "epoch", "outcome"]
    return {name: [row.get(name) for row in table] for name in names}


def _row(result: Result) -> dict[str, Any]:
    row: dict[str, Any] = {"suite": result.suite, "task": result.task, "epoch": result.epoch, "group": result.group}
    row |= {"outcome": result.status.outcome, "status": result.status.value, "reward": result.reward}
    row |= {name: getattr(result, name) for name in ("message", "turns", "agent_seconds", "grade_seconds")}
    for prefix, usage in (("", result.usage), ("judge_", result.judge_usage)):
        row |= {prefix + field.name: getattr(usage, field.name, None) for field in fields(Usage)}
    return row | {name: value for name, value in {**result.tags, **result.details}.items() if name not in row}


def _inert(value: object) -> object:
    """A spreadsheet would run a model's text that starts like a formula."""
    return f"'{value}" if isinstance(value, str) and value.startswith(_FORMULA_STARTS) else value
