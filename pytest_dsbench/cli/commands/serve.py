"""Serve the suites as training environments, over the Open Reward Standard."""

import os
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable
from dataclasses import fields
from importlib.util import find_spec

from pytest_dsbench.cli.commands import add_settings, say, settings_in
from pytest_dsbench.core.errors import SettingsError

_LONGEST_IDLE = 900
"""The SDK ends a session after this many silent seconds, whatever we ask."""


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("suites", nargs="*", metavar="SUITE", help="a suite's name (default: all)")
    parser.add_argument("--host", default="127.0.0.1", help="any but loopback needs a token (default: %(default)s)")
    parser.add_argument(
        "--token",
        type=str.strip,
        default=os.environ.get("DSBENCH_TOKEN", ""),
        help="an API key, which opens it to others (default: DSBENCH_TOKEN, which other users cannot see)",
    )
    for option, metavar, default, least, most, about in (
        ("--port", "N", 8080, 0, 65535, "0 takes a free port"),
        ("--max-wait", "SECONDS", 600, 1, 1_000_000, "how long a call waits for a free sandbox"),
        ("--idle-timeout", "SECONDS", 60, 1, _LONGEST_IDLE, "how long a silent client keeps its session"),
        ("--split-seed", "N", 0, 0, 2**32, "chooses what --held-out holds out"),
    ):
        help = f"{about} (default: %(default)s)"
        parser.add_argument(option, metavar=metavar, type=_whole(least, most), default=default, help=help)
    parser.add_argument(
        "--held-out", type=float, metavar="SHARE", help="also offer the splits train and held_out, such as with 0.2"
    )
    add_settings(
        parser,
        *("data", "edition", "extract", "tests", "test_seed", "suite_option", "judge", "workbooks", "packages"),
        *("sandbox", "image", "network", "cpus", "memory", "disk", "command_timeout", "grade_timeout"),
        *("max_turns", "max_seconds", "max_tool_output", "max_sandboxes", "graders"),
    )


def run(arguments: Namespace) -> int:
    if not find_spec("openreward"):
        raise SettingsError("Serving needs the serve extra. In a checkout: pip install '.[serve]'")
    from pytest_dsbench.engine.engine import Engine
    from pytest_dsbench.server.app import Options, serve

    options = Options(**{option.name: getattr(arguments, option.name) for option in fields(Options)})
    with Engine(**settings_in(arguments)) as engine:
        serve(engine.for_training(), arguments.suites, options, say)
    return 0


def _whole(least: int, most: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not (text.isdecimal() and least <= int(text) <= most):
            raise ArgumentTypeError(f"give a whole number from {least} to {most}")
        return int(text)

    return parse
