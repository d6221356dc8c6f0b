"""Pin the packages of your own tasks in their data folder, so that every machine installs the same."""

from argparse import ArgumentParser, Namespace

from pytest_dsbench.cli.commands import say
from pytest_dsbench.core.errors import SettingsError
from pytest_dsbench.engine.engine import Engine


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", help="a data folder")
    parser.add_argument("--upgrade", action="store_true", help="replace its lock files, with the newest versions")


def run(arguments: Namespace) -> int:
    if not arguments.folder:
        raise SettingsError("Name a data folder.")
    with Engine(data=arguments.folder) as engine:
        files = [file for suite in engine.suites.values() for file in suite.write_locks(upgrade=arguments.upgrade)]
    for file in files:
        say(f"locked: {file}")
    if not files:
        say("No task here has packages of its own.")
    return 0
