"""Checks a submission against a task's answers, and scores it."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pytest_dsbench.extend import DataError
from pytest_dsbench.suites.modeling.cells import MISSING, Column, as_mask
from pytest_dsbench.suites.modeling.competitions import Competition
from pytest_dsbench.suites.modeling.formulas import FORMULAS, Undefined, Values
from pytest_dsbench.suites.modeling.join import holds_the_ids, rows_by_id
from pytest_dsbench.suites.modeling.metrics import metric_of
from pytest_dsbench.suites.modeling.sheet import Malformed, Sheet, listed, shown


class Answers:
    """A task's labels. Whatever is wrong with them is a ``DataError``, never the submission's fault."""

    def __init__(self, competition: Competition, path: Path) -> None:
        self._competition, self._path = competition, path
        self._reads = metric_of(competition.metric, competition.variant).reads
        try:
            ids, self.targets = _columns(path.read_bytes(), competition, guess=False)
            if ids is None:
                raise Malformed(f"has no column {shown(competition.id_column)}")
            ids.texts(trim=True, genuine=MISSING - {""})
            self.ids = ids
        except OSError as problem:
            raise DataError(f"{path} cannot be read: {problem.strerror}") from None
        except Malformed as problem:
            raise DataError(f"{path} {problem}") from None

    def check(self) -> None:
        """The answers must themselves be a valid submission."""
        try:
            self._score(self.targets, rows_by_id(self.ids, self.ids))
        except Malformed as problem:
            raise DataError(f"{self._path} {problem}") from None

    def __len__(self) -> int:
        return len(self.ids.cells)

    def reorder(self, order: Values) -> None:
        self.ids, *self.targets = (replace(c, cells=c.cells.take(order)) for c in (self.ids, *self.targets))

    def score(self, submission: bytes) -> float:
        """Raises ``Malformed``, with the cause, if the submission is not valid."""
        try:
            return self._join_and_score(submission)
        except (Malformed, ValueError):
            self.check()  # Only now, as it costs as much as the scoring.
            raise

    def _join_and_score(self, submission: bytes) -> float:
        ids, targets = _columns(submission, self._competition, guess=True)
        named = ids is not None and ids.name == self._competition.id_column
        rows = len(targets[0].cells)
        if ids is not None and (named or holds_the_ids(self.ids, ids)):
            return self._score(targets, rows_by_id(self.ids, ids))
        if rows != len(self):
            raise Malformed(
                f"has too {'few' if rows < len(self) else 'many'} rows: {rows:,}, where test.csv has {len(self):,}; "
                f"it also has no column {shown(self._competition.id_column)}"
            )
        return self._score(targets, slice(None))

    def _score(self, targets: Sequence[Column], order: Values | slice) -> float:
        competition = self._competition
        formula = FORMULAS[competition.metric, competition.variant]
        pairs = (self._values(*pair, order) for pair in zip(self.targets, targets, strict=True))
        if competition.metric == "log_loss_multiclass":
            ys, ps = zip(*pairs, strict=True)
            pairs = (pair for pair in [(np.column_stack(ys), np.column_stack(ps))])
        scores = []
        for column, (y, p) in zip(targets, pairs, strict=False):
            try:
                with np.errstate(all="ignore"):
                    scores.append(float(formula(y, p)))
            except Undefined as problem:
                if problem.rows is None:
                    raise Malformed(f"has the column {shown(column.name)}, which {problem}") from None
                blamed = np.empty_like(problem.rows)
                blamed[order] = problem.rows
                column.refuse(blamed, str(problem))
        if not math.isfinite(score := sum(scores) / len(scores)):
            raise Malformed(f"has values so large that its {competition.metric} is not a finite number")
        return score

    def _values(self, truth: Column, guess: Column, order: Values | slice) -> tuple[Values, Values]:
        """One column's answers and predictions, row for row, as the metric takes them."""
        if self._reads in ("numbers", "whole numbers"):
            whole = self._reads == "whole numbers"
            return truth.numbers(whole=whole), guess.numbers(whole=whole)[order]
        if self._reads == "text":
            y, p = _texts(truth, guess, trim=False)
            return y.to_numpy(zero_copy_only=False), p.to_numpy(zero_copy_only=False)[order]
        numbers = truth.numbers_or_nan()
        if np.isfinite(numbers).all():
            whole = self._competition.variant != "any_number" and bool((numbers == np.floor(numbers)).all())
            y, p = pa.array(numbers), pa.array(guess.numbers(whole=whole) + 0.0)  # The sum makes -0.0 into 0.0.
        else:
            y, p = _texts(truth, guess, trim=True)
            if not as_mask(pc.is_in(p, y)).any() and not np.isnan(guess.numbers_or_nan()).any():
                guess.refuse(np.ones(len(p), bool), "is a number, where the labels are text as in the training data")
        codes = pa.concat_arrays([y, p]).dictionary_encode().indices.to_numpy()
        return codes[: len(y)], codes[len(y) :][order]


def _texts(truth: Column, guess: Column, *, trim: bool) -> tuple[pa.Array, pa.Array]:
    """A class may really be called ``None``."""
    y = truth.texts(trim=trim, genuine=MISSING - {""})
    markers = pa.array(sorted(MISSING))
    return y, guess.texts(trim=trim, genuine=markers.filter(pc.is_in(markers, y)).to_pylist())


def _columns(data: bytes, competition: Competition, *, guess: bool) -> tuple[Column | None, list[Column]]:
    """The id column and the targets. With ``guess``, the first other column stands in for a missing id."""
    sheet = Sheet(data, (competition.id_column, *competition.targets, *competition.accepted_names))
    places = []
    for target in competition.targets:
        found = [place for name in competition.accepted_names or [target] if (place := sheet.find(name)) is not None]
        if not found:
            raise Malformed(f"has no column {shown(target)}; its header is {listed(sheet.header)}")
        places.append(found[0])
    names = [sheet.header[place] for place in places]
    if (id_place := sheet.find(competition.id_column)) is not None:
        places.append(id_place)
        names.append(competition.id_column)
    elif guess and (others := sorted(set(range(len(sheet.header))) - set(places))):
        places.append(others[0])
        names.append(sheet.header[others[0]])
    columns = [Column(name, cells, sheet.delimiter) for name, cells in zip(names, sheet.read(places), strict=True)]
    if not len(columns[0].cells):
        raise Malformed("has a header but no rows, or only blank ones")
    count = len(competition.targets)
    return (columns[count] if len(columns) > count else None), columns[:count]
