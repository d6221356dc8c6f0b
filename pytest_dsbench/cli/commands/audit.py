"""Find tasks whose reference fails or is flaky, or that an empty answer, the unchanged input or a constant passes."""

import json
from argparse import ArgumentParser, Namespace
from collections import Counter
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from pytest_dsbench.cli.commands import add_selection, add_settings, say, selected, settings_in
from pytest_dsbench.core.errors import Outage, SettingsError
from pytest_dsbench.core.records import Task
from pytest_dsbench.engine.engine import Engine
from pytest_dsbench.util.text import one_line

_ERROR = "not_audited"
_FAULTS = {"reference_fails", "flaky_reference", "flaky_grader", "accepts_anything"}


def configure(parser: ArgumentParser) -> None:
    add_selection(parser)
    parser.add_argument("--repeats", type=int, default=3, metavar="N", help="runs of each reference (default: 3)")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write each task's findings there")
    add_settings(
        parser, "data", "edition", "tests", "test_seed", "sandbox", "image", "graders", "grade_timeout", "suite_option"
    )
    add_settings(parser, "judge", "packages")


def run(arguments: Namespace) -> int:
    if arguments.repeats < 1:
        raise SettingsError("--repeats must be 1 or more.")
    if arguments.json and (arguments.json.is_dir() or not arguments.json.parent.is_dir()):
        raise SettingsError(f"--json: {arguments.json} must be a file in a folder that exists.")
    with Engine(**settings_in(arguments)) as engine:
        tasks = selected(engine, arguments)
        engine.prepare(tasks, say, inputs=False)
        found = _audit_all(engine, tasks, arguments.repeats)
    if arguments.json:
        arguments.json.write_text(json.dumps(found, indent=1) + "\n")
    counts = Counter(name for findings in found.values() for name in findings)
    say(f"Findings in {sum(map(bool, found.values()))} of {len(tasks)} tasks")
    for name, count in counts.most_common():
        say(f"{count:>6} {name}")
    return 2 if _ERROR in counts else int(not _FAULTS.isdisjoint(counts))


def _audit_all(engine: Engine, tasks: list[Task], repeats: int) -> Mapping[str, Mapping[str, str]]:
    def audit(task: Task) -> Mapping[str, str]:
        try:
            return engine.suites[task.suite].audit(task, repeats)
        except Outage as outage:
            return {_ERROR: str(outage)}

    found, tasks = {}, sorted(tasks, key=lambda task: (task.suite, engine.suites[task.suite].batch(task)))
    threads = ThreadPoolExecutor(engine.pools.graders.size)
    try:
        for task, findings in zip(tasks, threads.map(audit, tasks), strict=True):
            found[task.id] = {name: one_line(text) for name, text in findings.items()}
            for name, text in found[task.id].items():
                say(f"{task.id}: {name}: {text}")
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
    return found
