"""Joins the shards of one run into a run folder."""

import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pytest_dsbench.core.errors import SettingsError
from pytest_dsbench.core.settings import shard_of
from pytest_dsbench.store.folder import Key, RunInfo, StoredRun, differences, task_folder
from pytest_dsbench.store.journal import write_records


def joined_info(shards: Sequence[StoredRun]) -> RunInfo:
    """Raises unless these are different parts of one run."""
    first = shards[0]
    owners: dict[Key | int, Path] = {}
    for shard in shards:
        if not shard.info.settings.get("shard"):
            raise SettingsError(f"{shard.folder} is not a shard: it was run without --dsbench-shard.")
        if found := differences(_facts(first), _facts(shard), f"in {first.folder}", f"in {shard.folder}"):
            raise SettingsError("The shards are not parts of one run:\n  " + "\n  ".join(found))
        if _plan(shard) != _plan(first):
            raise SettingsError(f"The shards {first.folder} and {shard.folder} were cut from different selections.")
        parts: list[Key | int] = [_shard(shard)[0], *shard.info.items]
        for part in parts:
            if part in owners:
                what = f"are shard {shard.info.settings['shard']}" if isinstance(part, int) else f"have {part[1]}"
                raise SettingsError(f"The shards overlap: {owners[part]} and {shard.folder} both {what}.")
            owners[part] = shard.folder
    served = {shard.info.agent_settings.get("served_as") for shard in shards} - {None}
    if len(served) > 1 and not first.info.is_routed:
        raise SettingsError(f"The shards' servers reported different models: {', '.join(sorted(map(str, served)))}.")
    suites = {name: replace(part, items=part.planned or (), planned=None) for name, part in first.info.suites.items()}
    started = min(shard.info.started for shard in shards)
    return replace(first.info, started=started, settings={**first.info.settings, "shard": ""}, suites=suites, gates=())


def missing_shards(shards: Sequence[StoredRun], info: RunInfo) -> list[str]:
    count = _shard(shards[0])[1]
    # With more shards than tasks, the last ones are empty and leave no folder.
    filled = min(count, sum(len(part.tasks) for part in info.suites.values()))
    present = {_shard(shard)[0] for shard in shards}
    return [f"{number}/{count}" for number in range(1, filled + 1) if number not in present]


def merge(shards: Sequence[StoredRun], info: RunInfo, folder: Path) -> StoredRun:
    for shard in shards:
        for key in shard.info.items:
            if (source := task_folder(shard.folder, key)).is_dir():
                shutil.copytree(source, task_folder(folder, key), dirs_exist_ok=True)
    results = {(result.suite, result.name): result for shard in shards for result in shard.results}
    spent, estimated = sum(shard.spent for shard in shards), sum(shard.estimated for shard in shards)
    run = StoredRun(folder, info, [results[key] for key in info.items if key in results], spent, estimated)
    write_records(run)
    return run


def _shard(run: StoredRun) -> tuple[int, int]:
    return shard_of(run.info.settings["shard"])


def _facts(run: StoredRun) -> dict[str, str]:
    selection = {name: str(value) for name in ("epochs", "sample", "seed") if (value := run.info.settings.get(name))}
    return {**run.info.fingerprint, **selection, "the number of shards": str(_shard(run)[1])}


def _plan(run: StoredRun) -> dict[str, object]:
    return {name: part.planned for name, part in run.info.suites.items()}
