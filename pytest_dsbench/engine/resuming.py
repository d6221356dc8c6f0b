"""Finds the run that ``--dsbench-resume`` means, and refuses to finish it as another."""

import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path

from pytest_dsbench.core.errors import DataError, SettingsError
from pytest_dsbench.core.settings import LATEST, SELECTING, Settings, option_name
from pytest_dsbench.reports.table import dollars
from pytest_dsbench.store.folder import StoredRun, differences, paid_for, read_run, read_steps
from pytest_dsbench.store.journal import lock_folder

FIXTURE_LABEL = "conftest"
"""The agent's name in a run whose agent is a user's fixture."""


def run_to_resume(settings: Settings, parent: Path, cleanup: ExitStack) -> StoredRun | None:
    """Locked until ``cleanup``. None if a new run is to start. ``parent`` holds the agent's runs."""
    if not settings.resume:
        return None
    out = Path(settings.out).expanduser().resolve() if settings.out else None
    if settings.resume != LATEST:
        folder = Path(settings.resume).expanduser().resolve()
        if out and out != folder:
            raise SettingsError("A resumed run stays in its own folder, so --dsbench-out cannot name another.")
    elif out is None:
        folder = _latest(parent, settings.agent)
    elif (out / "run.json").exists():
        folder = out
    else:
        return None  # So that a CI job's first try and its retries can be one command.
    if folder.is_dir():
        cleanup.callback(os.close, lock_folder(folder))
    run = read_run(folder)
    for name in SELECTING:
        if (given := getattr(settings, name)) not in (None, "", stored := run.info.settings.get(name)):
            difference = f"{option_name(name)} is {stored or 'not set'} in that run, but {given} now"
            raise SettingsError(f"{folder} cannot be resumed: {difference}.")
    return run


def _latest(parent: Path, agent: str) -> Path:
    """Whether a fixture replaces the agent is known only after collection, so such runs count too."""
    found = [path.parent for path in parent.glob("*/run.json")]
    for path in sorted(parent.with_name(FIXTURE_LABEL).glob("*/run.json"), reverse=True):
        with suppress(DataError):
            if read_run(path.parent).info.settings.get("agent") == agent:
                found.append(path.parent)
                break
    if not found:
        raise SettingsError(f"{parent} holds no run to resume. Name a run folder: --dsbench-resume=DIR.")
    return max(found, key=lambda folder: folder.name)


def check_same(run: StoredRun, now: Mapping[str, str]) -> None:
    """The sandbox backend is compared only once ``now`` has it."""
    then = {key: value for key, value in run.info.fingerprint.items() if key != "sandbox" or key in now}
    if found := differences(then, now, "in that run", "now"):
        raise SettingsError(
            f"{run.folder} cannot be resumed, because its results would mix two set-ups:\n  " + "\n  ".join(found)
        )


def resume_notes(run: StoredRun, agent_resumes: bool) -> Iterator[str]:
    """Says what a resumed run takes over, and what it has to buy again."""
    graded = {(result.suite, result.name) for result in run.results if result.reward is not None}
    yield f"resuming {run.folder}: {len(graded)} of {len(run.info.items)} results stand"
    journals = [steps for key in run.info.items if key not in graded and (steps := read_steps(run.folder, key))]
    if journals:
        turns = sum(step["kind"] == "reply" for steps in journals for step in steps)
        cost = sum(map(paid_for, journals))
        paid = f"{turns:,} paid turns ({dollars(cost)})" if cost else f"{turns:,} paid turns"
        if agent_resumes:
            yield f"{len(journals)} episodes that were cut off go on after their {paid}"
        else:
            yield f"{len(journals)} episodes that were cut off start again, and their {paid} are lost"
