"""Join the shards of a run into one run folder, with its reports and gates."""

import os
from argparse import ArgumentParser, Namespace
from dataclasses import replace
from pathlib import Path

from pytest_dsbench.cli.commands import add_settings, say, settings_in
from pytest_dsbench.core.errors import SettingsError
from pytest_dsbench.core.settings import Settings
from pytest_dsbench.reports.gates import Gates
from pytest_dsbench.reports.reports import publish
from pytest_dsbench.store.folder import read_run
from pytest_dsbench.store.journal import agent_folder, new_run_folder
from pytest_dsbench.store.merging import joined_info, merge, missing_shards


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("shards", nargs="+", type=Path, metavar="SHARD", help="the run folder of each shard")
    add_settings(parser, "out", "fail_under", "baseline")


def run(arguments: Namespace) -> int:
    """Fails if the joined run is incomplete or fails a gate. It is written all the same."""
    settings = Settings.parse(settings_in(arguments))
    shards = [read_run(folder) for folder in arguments.shards]
    info = joined_info(shards)
    gates = Gates(settings)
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
