"""Download data and build environments now, so that later runs need no network."""

from argparse import ArgumentParser, Namespace

from pytest_dsbench.cli.commands import add_selection, add_settings, say, selected, settings_in
from pytest_dsbench.core.errors import DataError
from pytest_dsbench.core.settings import cache_dir
from pytest_dsbench.engine.engine import Engine


def configure(parser: ArgumentParser) -> None:
    add_selection(parser)
    add_settings(parser, "data", "edition", "sandbox", "image", "workbooks", "packages", "suite_option")


def run(arguments: Namespace) -> int:
    with Engine(**settings_in(arguments)) as engine:
        tasks = selected(engine, arguments)
        engine.prepare(tasks, say)
        gaps: list[str] = []
        for name, suite in engine.suites.items():
            if chosen := [task for task in tasks if task.suite == name]:
                gaps += suite.prefetch(chosen, say)
    if gaps:
        raise DataError("Not everything is ready for offline use:\n  " + "\n  ".join(gaps))
    say(f"{len(tasks)} tasks are ready for offline use. The cache is {cache_dir()}")
    return 0
