"""Gates: a floor for a suite's score, and a paired test against an earlier run."""

from collections.abc import Iterator
from pathlib import Path

from pytest_dsbench.core.errors import SettingsError
from pytest_dsbench.core.settings import Settings, floors
from pytest_dsbench.reports.comparison import check_comparable, compare
from pytest_dsbench.reports.scores import SuiteScore, percent, suite_scores
from pytest_dsbench.store.folder import GateOutcome, Key, RunInfo, StoredRun, read_run, split_item
from pytest_dsbench.store.sweeps import is_sweep
from pytest_dsbench.util.text import suggestion


class Gates:
    def __init__(self, settings: Settings, agent: str = "") -> None:
        """``agent`` is the run's name in a sweep. If the baseline is a sweep too, it is held to that agent's run."""
        self._floors = floors(settings.fail_under)
        folder = Path(settings.baseline).expanduser()
        self._baseline = read_run(folder / agent if is_sweep(folder) else folder) if settings.baseline else None

    def __bool__(self) -> bool:
        return bool(self._floors or self._baseline)

    def check(self, info: RunInfo) -> list[str]:
        """Before any task runs, refuse gates that could not be decided. Gives notes for the user."""
        notes = self.check_selection(info)
        self.check_baseline(info)
        return notes

    def check_selection(self, info: RunInfo) -> list[str]:
        """Refuse gates that none of these tasks could decide."""
        for suite in self._floors:
            if suite not in info.suites:
                raise SettingsError(
                    f"--dsbench-fail-under names {suite}, but this run has only {', '.join(info.suites)}."
                    + suggestion(suite, list(info.suites))
                )
        if not (baseline := self._baseline):
            return []
        notes = check_comparable(baseline.info, info, "in the baseline", "in this run")
        shared = self._shared(info)
        if not shared:
            raise SettingsError(f"The baseline {baseline.folder} has none of this run's tasks.")
        compared = {suite for suite, _ in shared}
        return notes + [f"the baseline has no {suite} task of this run" for suite in info.suites.keys() - compared]

    def check_baseline(self, info: RunInfo) -> None:
        """Refuse a baseline that lacks the grade of a task that it shares with ``info``."""
        if not (baseline := self._baseline):
            return
        check_comparable(baseline.info, info, "in the baseline", "in this run")
        graded = {(result.suite, result.name) for result in baseline.results if result.reward is not None}
        if gaps := [item for suite, item in self._shared(info) if (suite, item) not in graded]:
            raise SettingsError(
                f"The baseline {baseline.folder} is incomplete: {len(gaps)} of these tasks have no grade there, "
                f"such as {gaps[0]}. Finish it with --dsbench-resume."
            )

    def decide(self, run: StoredRun) -> list[GateOutcome]:
        if not self:
            return []
        outcomes = []
        for score in suite_scores(run):
            if score.ungraded:
                reason = f"an incomplete run passes no gate ({'; '.join(score.caveats)})"
                outcomes.append(GateOutcome(score.name, False, reason))
                continue
            caveats = f" [{'; '.join(score.caveats)}]" if score.caveats else ""
            outcomes += [GateOutcome(score.name, passed, text + caveats) for passed, text in self._tests(run, score)]
        return outcomes

    def _shared(self, info: RunInfo) -> list[Key]:
        """The baseline's items whose tasks ``info`` has too."""
        ours = {(suite, split_item(item)[0]) for suite, item in info.items}
        theirs = self._baseline.info.items if self._baseline else []
        return [(suite, item) for suite, item in theirs if (suite, split_item(item)[0]) in ours]

    def _tests(self, run: StoredRun, score: SuiteScore) -> Iterator[tuple[bool, str]]:
        if (floor := self._floors.get(score.name)) is not None:
            value = score.total.score or 0.0
            passed = value >= floor - 1e-12
            yield passed, f"the score {value:.4f} is {'not under' if passed else 'under'} {floor:g}"
        for found in compare(self._baseline, run, score.name) if self._baseline else ():
            yield (
                not found.is_worse,
                f"{percent(found.after)} against the baseline's {percent(found.before)} on {len(found.pairs)} "
                f"shared tasks, {found.change}: {found.reading}",
            )
