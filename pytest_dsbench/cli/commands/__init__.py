"""Subcommands. Each has a one-line docstring, ``configure(parser)`` and ``run(arguments)``."""

from argparse import ArgumentParser, Namespace
from dataclasses import fields

from pytest_dsbench.core.errors import SettingsError
from pytest_dsbench.core.records import Task
from pytest_dsbench.core.settings import Settings, option_name
from pytest_dsbench.engine.engine import Engine


def add_settings(parser: ArgumentParser, *names: str) -> None:
    """Offer settings as ``--data``, and under their pytest names too."""
    for setting in fields(Settings):
        if setting.name in names:
            about, option = setting.metadata, option_name(setting.name)
            parser.add_argument(
                option.replace("dsbench-", ""),
                option,
                dest=f"setting_{setting.name}",
                metavar=about["metavar"],
                help=about["help"],
                nargs="?" if about["bare"] else None,
                action="append" if about["repeatable"] else "store",
                const=about["bare"] or None,
            )


def settings_in(arguments: Namespace) -> dict[str, object]:
    return {key.removeprefix("setting_"): value for key, value in vars(arguments).items() if key.startswith("setting_")}


def add_selection(parser: ArgumentParser) -> None:
    parser.add_argument("suites", nargs="*", metavar="SUITE", help="a suite's name (default: all)")
    parser.add_argument("-k", metavar="TEXT", default="", help="only the tasks whose id or own tags contain this")


def selected(engine: Engine, arguments: Namespace) -> list[Task]:
    tasks = [
        task
        for suite in dict.fromkeys(arguments.suites or [None])
        for task in engine.tasks(suite)
        if arguments.k.lower() in " ".join([f"{task.suite}/{task.id}", *task.keywords]).lower()
    ]
    if not tasks:
        raise SettingsError("No task of this data matches.")
    return tasks


def say(line: str) -> None:
    print(line, flush=True)
