"""The prompt: the competition's own text, then the facts of this split, which overrule it."""

import csv
import io
import re

from pytest_dsbench.extend import DataError, Limits, read_text
from pytest_dsbench.suites.modeling.competitions import Competition
from pytest_dsbench.suites.modeling.files import TEST, TRAIN, Files
from pytest_dsbench.suites.modeling.inputs import describe
from pytest_dsbench.suites.modeling.metrics import metric_of

_RESPLIT = (
    "The data was split anew from the competition's training set. The row counts, ids and file names in the "
    "description do not fit it, nor may its metric. Where the two differ, what follows is right."
)
_SAMPLE = re.compile(r"submission|solution", re.IGNORECASE)
_SHOWN_FILES = 30


def write_prompt(competition: Competition, files: Files, rows: int, limits: Limits, split_note: str = "") -> str:
    """``split_note`` describes the verified edition's split, if the task has one."""
    if files.text and not files.text.is_file():
        raise DataError(f"{files.text} is missing; it describes the task")
    description = read_text(files.text) if files.text else competition.description
    metric = metric_of(competition.metric, competition.variant)
    averaged = len(competition.targets) > 1 and competition.metric != "log_loss_multiclass"
    header = io.StringIO()
    csv.writer(header, lineterminator="").writerow([competition.id_column, *competition.targets])
    parts = [
        f"# Description\n\n{description.strip()}",
        "# This task",
        *([] if competition.folder else [f"{_RESPLIT} {split_note}".rstrip()]),
        f"These files are in your working folder, read-only:\n\n{_file_list(competition, files)}",
        f"Write a CSV file with one row for each of the {rows:,} rows of input/{TEST}, in any order, and hand it in "
        f"with the answer tool. Copy {competition.id_column} from input/{TEST}. A file with missing, repeated or "
        "unknown ids, or with a blank, NaN or infinite prediction, scores 0.",
        f"Header: {header.getvalue()}\n"
        f"Each prediction: {metric.predict}.\n"
        f"Metric: {metric.title}{', averaged over the target columns' * averaged}, on all rows. "
        f"{'Higher' if metric.higher_is_better else 'Lower'} is better.",
        f"A command may use {limits.cpus} CPU{'s' * (limits.cpus > 1)}, {limits.memory_mb:,} MB of memory and "
        f"{limits.seconds:g} seconds.",
    ]
    return "\n\n".join(parts)


def _file_list(competition: Competition, files: Files) -> str:
    paths = sorted(files.input_files().values(), key=lambda path: path.name not in (TRAIN, TEST))
    lines = []
    for path in paths[:_SHOWN_FILES]:
        line = f"- input/{path.name}: {describe(path, competition)}"
        if competition.folder is None and _SAMPLE.search(path.name):
            line += f". This is Kaggle's sample. Its ids and row count are not those of {TEST}, so do not copy them."
        lines.append(line)
    if len(paths) > _SHOWN_FILES:
        lines.append(f"- and {len(paths) - _SHOWN_FILES:,} more in input/")
    return "\n".join(lines)
