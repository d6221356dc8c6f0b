"""Write a working task into a data folder, to edit into one of your own."""

import re
import shlex
from argparse import ArgumentParser, Namespace
from pathlib import Path

from pytest_dsbench.cli.commands import say
from pytest_dsbench.core.errors import DataError, SettingsError
from pytest_dsbench.core.registry import SUITES
from pytest_dsbench.util.text import suggestion


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("suites", nargs="*", metavar="SUITE", help="the kind of task (default: one of each suite's)")
    parser.add_argument("--name", help="the task's name (default: the example's own)")
    parser.add_argument(
        "--data", "--dsbench-data", metavar="DIR", default="my-tasks", help="the data folder (default: my-tasks)"
    )


def run(arguments: Namespace) -> int:
    for name in arguments.suites:
        if name not in SUITES:
            advice = suggestion(name, list(SUITES)) or f" Choose from {', '.join(SUITES)}; --data names the folder."
            raise SettingsError(f"There is no suite {name}.{advice}")
    if arguments.name is not None and not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,99}", arguments.name, re.ASCII):
        raise SettingsError(f"{arguments.name!r} cannot be a task's name: use up to 100 letters, digits, dots, - and _")
    if arguments.data == "starter":
        raise SettingsError("starter is the name of the built-in set; choose another folder.")
    root = Path(arguments.data).expanduser()
    for suite in (SUITES[name] for name in dict.fromkeys(arguments.suites or SUITES)):
        try:
            written = suite.write_example(root / (suite.folder or suite.name), arguments.name)
        except FileExistsError as problem:
            raise DataError(f"{problem.filename} exists already. Give the new task another --name.") from None
        except OSError as problem:
            raise DataError(f"{problem.filename} cannot be written: {problem.strerror}") from None
        if written:
            say(f"wrote {written}")
        elif arguments.suites:
            raise SettingsError(f"The {suite.name} suite has no example.")
    say(f"Check it with: pytest --agent=reference --dsbench-data={shlex.quote(str(root))}")
    return 0
