"""Subcommands. Each has a one-line docstring, ``configure(parser)`` and ``run(arguments)``."""

from argparse import ArgumentParser, Namespace
from dataclasses import fields

from pytest_dsbench.core.settings import Settings, option_name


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


def say(line: str) -> None:
    print(line, flush=True)
