"""The ``dsbench`` command. Each module in ``commands`` is one subcommand."""

import argparse
import os
import pkgutil
import sys
from collections.abc import Sequence
from importlib import import_module

from pytest_dsbench.cli import commands
from pytest_dsbench.core.errors import Outage
from pytest_dsbench.util.secrets import redact


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="dsbench", description="To run the benchmark: pytest --agent=NAME")
    subcommands = parser.add_subparsers(required=True, metavar="COMMAND")
    for found in pkgutil.iter_modules(commands.__path__):
        module = import_module(f"{commands.__name__}.{found.name}")
        subparser = subcommands.add_parser(found.name, help=module.__doc__, description=module.__doc__)
        module.configure(subparser)
        subparser.set_defaults(run=module.run)
    arguments = parser.parse_args(argv)
    try:
        status: int = arguments.run(arguments)
        sys.stdout.flush()
    except Outage as problem:
        print(f"dsbench: {redact(str(problem))}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # As after `| head`. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    return status
