"""Rebuild a run's reports from its folder, also after a kill, and export its results."""

from argparse import ArgumentParser, Namespace
from dataclasses import replace
from pathlib import Path

from pytest_dsbench.cli.commands import add_settings, say, settings_in
from pytest_dsbench.core.errors import SettingsError
from pytest_dsbench.core.settings import Settings
from pytest_dsbench.reports.export import write_csv, write_parquet
from pytest_dsbench.reports.gates import Gates
from pytest_dsbench.reports.reports import publish
from pytest_dsbench.store.folder import read_run
from pytest_dsbench.store.sweeps import is_sweep, runs_in


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="RUN", help="a run folder, or a sweep's")
    parser.add_argument("--csv", type=Path, metavar="FILE", help="also write one row for each task as CSV")
    parser.add_argument("--parquet", type=Path, metavar="FILE", help="the same rows as Parquet")
    parser.add_argument("--atif", type=Path, metavar="DIR", help="also write each transcript as an ATIF trajectory")
    add_settings(parser, "fail_under", "baseline")


def run(arguments: Namespace) -> int:
    """Fails only if a gate that was asked for here does."""
    if not (is_sweep(arguments.folder) and (folders := runs_in(arguments.folder))):
        return _report(arguments.folder, "", arguments)
    if arguments.csv or arguments.parquet or arguments.atif:
        raise SettingsError(f"An export holds one run, such as {folders[0]}. read_runs gives a whole sweep's rows.")
    statuses = []
    for folder in folders:
        say(f"== {folder.name}")
        statuses.append(_report(folder, folder.name, arguments))
    return max(statuses)


def _report(folder: Path, agent: str, arguments: Namespace) -> int:
    """``agent`` is the run's name in a sweep."""
    found = read_run(folder)
    if gates := Gates(Settings.parse(settings_in(arguments)), agent):
        for note in gates.check(found.info):
            say(note)
        found = replace(found, info=replace(found.info, gates=gates.decide(found)))
    try:
        for path, write in ((arguments.csv, write_csv), (arguments.parquet, write_parquet)):
            if path:
                path.parent.mkdir(parents=True, exist_ok=True)
                write(found, path)
                say(f"wrote {path}")
        if arguments.atif:
            from pytest_dsbench.reports.atif import export_trajectories

            say(f"wrote {export_trajectories(found.folder, arguments.atif)} trajectories to {arguments.atif}")
        publish(found, say)
    except OSError as problem:
        raise SettingsError(f"A report cannot be written: {problem}") from None
    return int(bool(gates) and not all(gate.passed for gate in found.info.gates))
