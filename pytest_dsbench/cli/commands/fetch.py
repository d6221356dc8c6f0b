"""Download data and build environments now, so that later runs need no network."""

from argparse import ArgumentParser, Namespace

from pytest_dsbench.cli.commands import add_settings, say, settings_in
from pytest_dsbench.core.errors import DataError, SettingsError
from pytest_dsbench.core.records import Task
from pytest_dsbench.core.settings import cache_dir
from pytest_dsbench.engine.engine import Engine


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("suites", nargs="*", metavar="SUITE", help="a suite's name (default: all)")
    parser.add_argument("-k", metavar="TEXT", default="", help="only the tasks whose id or own tags contain this")
    add_settings(parser, "data", "sandbox", "image", "workbooks", "packages", "suite_option")


def run(arguments: Namespace) -> int:
    with Engine(**settings_in(arguments)) as engine:
        tasks = [task for suite in arguments.suites or [None] for task in engine.tasks(suite)]
        tasks = [task for task in tasks if arguments.k.lower() in _words(task)]
        if not tasks:
            raise SettingsError("No task of this data matches.")
        engine.prepare(tasks, say)
        gaps: list[str] = []
        for name, suite in engine.suites.items():
            if chosen := [task for task in tasks if task.suite == name]:
                gaps += suite.prefetch(chosen, say)
    if gaps:
        raise DataError("Not everything is ready for offline use:\n  " + "\n  ".join(gaps))
    say(f"{len(tasks)} tasks are ready for offline use. The cache is {cache_dir()}")
    return 0


def _words(task: Task) -> str:
    return " ".join([f"{task.suite}/{task.id}", *task.keywords]).lower()
