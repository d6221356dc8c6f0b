"""Join the shards of a run into one run folder, with its reports and gates."""

import os
from argparse import ArgumentParser, Namespace
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pytest_dsbench.cli.commands import add_settings, say, settings_in
from pytest_dsbench.core.errors import SettingsError
from pytest_dsbench.core.settings import Settings
from pytest_dsbench.reports.gates import Gates
from pytest_dsbench.reports.reports import publish
from pytest_dsbench.store.folder import StoredRun, read_run
from pytest_dsbench.store.journal import agent_folder, new_run_folder
from pytest_dsbench.store.merging import joined_info, merge, missing_shards
from pytest_dsbench.store.sweeps import FOLDER_NAME, is_sweep, mark_as_sweep, runs_in


def configure(parser: ArgumentParser) -> None:
    parser.add_argument(
        "shards", nargs="+", type=Path, metavar="SHARD", help="the folder of each shard, of a run or a sweep"
    )
    add_settings(parser, "out", "fail_under", "baseline")


def run(arguments: Namespace) -> int:
    """Fails if the joined run is incomplete or fails a gate. It is written all the same."""
    settings = Settings.parse(settings_in(arguments))
    if not all(map(is_sweep, arguments.shards)):
        return _merge([read_run(folder) for folder in arguments.shards], "", settings)
    agents = defaultdict(list)
    for sweep in arguments.shards:
        for folder in runs_in(sweep):
            agents[folder.name].append(read_run(folder))
    for shards in agents.values():  # Before anything is written.
        joined_info(shards)
    out, lock = new_run_folder(settings.out, agent_folder(Path.cwd(), FOLDER_NAME))
    os.close(lock)
    mark_as_sweep(out, agents)
    status = int(not agents)
    for name, shards in agents.items():
        say(f"== {name}")
        status |= _merge(shards, name, replace(settings, out=str(out / name)))
    return status


def _merge(shards: Sequence[StoredRun], agent: str, settings: Settings) -> int:
    """``agent`` is the run's name in a sweep."""
    info = joined_info(shards)
    gates = Gates(settings, agent)
    for note in gates.check(info):
        say(note)
    folder, lock = new_run_folder(settings.out, agent_folder(Path.cwd(), info.agent))
    try:
        joined = merge(shards, info, folder)
        joined = replace(joined, info=replace(info, gates=gates.decide(joined)))
        joined.info.save(folder)
        scores = publish(joined, say)
    except OSError as problem:
        raise SettingsError(f"{folder} cannot be written: {problem}") from None
    finally:
        os.close(lock)
    if missing := missing_shards(shards, info):
        say(f"missing shards: {', '.join(missing)}")
    return int(any(score.ungraded for score in scores) or not all(gate.passed for gate in joined.info.gates))
