"""Results as one flat table, for spreadsheets and data frames."""

import csv
import os
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pytest_dsbench.core.errors import DataError, Status
from pytest_dsbench.core.records import Result, Usage
from pytest_dsbench.reports.agent_columns import ALWAYS, agent_columns, column_name
from pytest_dsbench.store.finding import find_runs
from pytest_dsbench.store.folder import StoredRun, read_run, split_item

if TYPE_CHECKING:
    import pandas

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def read_runs(*paths: str | os.PathLike[str]) -> "pandas.DataFrame":
    """The results of every run under these folders, as one table.

    Args:
        paths: Run folders, or folders that hold them at any depth. The default is ``reports``.

    Returns:
        One row for each item that a run selected. ``run`` is its folder and ``started`` its time in UTC. Then come
        the columns of ``dsbench report --csv``, and the agent's ``model`` and settings. ``reward`` is NaN for an
        error or an unfinished item, so that a mean leaves them out, as scores do.

    Raises:
        Outage: A path holds no run, or a run is damaged or of a newer format.

    Example:
        >>> read_runs("reports").groupby(["run", "suite"])["reward"].mean()
    """
    import pandas

    folders: dict[Path, Path] = {}
    for path in (Path(path).expanduser() for path in paths or ["reports"]):
        found = find_runs(path)
        if not found:
            raise DataError(
                f"{path} holds no run: " + ("it has no run.json." if path.exists() else "it does not exist.")
            )
        for folder in found:
            folders.setdefault(folder.resolve(), folder)
    runs = {str(run.folder): run for run in map(read_run, folders.values())}
    rows = [{"run": name, "started": run.info.started, **row} for name, run in runs.items() for row in _rows(run)]
    empty = _row(Result("", "", Status.PASSED, 1.0, ""))
    names = dict.fromkeys(["run", "started", "agent", *empty, *(name for row in rows for name in row)])
    agents = {name: agent_columns(run.info, names) for name, run in runs.items()}
    always = [column_name(setting, names) for setting in ALWAYS]
    names |= dict.fromkeys([*always, *(column for agent in agents.values() for column in agent)])
    frame = pandas.DataFrame([row | agents[row["run"]] for row in rows], columns=list(names))
    frame["started"] = pandas.to_datetime(frame["started"], utc=True, format="ISO8601", errors="coerce")
    measures = ["reward", *(prefix + field.name for prefix in ("", "judge_") for field in fields(Usage))]
    return frame.astype(dict.fromkeys(measures, float))


def write_csv(run: StoredRun, path: Path) -> None:
    columns = _columns(run)
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(columns)
        writer.writerows(map(inert, row) for row in zip(*columns.values(), strict=True))


def write_parquet(run: StoredRun, path: Path) -> None:
    import pyarrow
    import pyarrow.parquet

    columns = _columns(run)
    for name, values in columns.items():
        if len({type(value) for value in values} - {type(None)}) > 1 and {str, bool} & set(map(type, values)):
            columns[name] = [None if value is None else str(value) for value in values]
    pyarrow.parquet.write_table(pyarrow.table(columns), path)


def _columns(run: StoredRun) -> dict[str, list[Any]]:
    rows = _rows(run)
    names = dict.fromkeys(name for row in sorted(rows, key=lambda row: "status" not in row) for name in row)
    return {name: [row.get(name) for row in rows] for name in names}


def _rows(run: StoredRun) -> list[dict[str, Any]]:
    """One for every selected item, so that an incomplete run cannot pass for a whole one."""
    finished = {(result.suite, result.name): _row(result) for result in run.results}
    rows = []
    for suite, item in run.info.items:
        task, epoch = split_item(item)
        unfinished = {"suite": suite, "task": task, "epoch": epoch, "outcome": "unfinished"}
        rows.append({"agent": run.info.agent, **finished.get((suite, item), unfinished)})
    return rows


def _row(result: Result) -> dict[str, Any]:
    row: dict[str, Any] = {"suite": result.suite, "task": result.task, "epoch": result.epoch, "group": result.group}
    row |= {"outcome": result.status.outcome, "status": result.status.value, "reward": result.reward}
    row |= {
        name: getattr(result, name) for name in ("message", "turns", "agent_seconds", "model_seconds", "grade_seconds")
    }
    for prefix, usage in (("", result.usage), ("judge_", result.judge_usage)):
        row |= {prefix + field.name: getattr(usage, field.name, None) for field in fields(Usage)}
    return row | {name: value for name, value in {**result.tags, **result.details}.items() if name not in row}


def inert(value: object) -> object:
    """A spreadsheet would run a model's text that starts like a formula."""
    return f"'{value}" if isinstance(value, str) and value.startswith(_FORMULA_STARTS) else value
