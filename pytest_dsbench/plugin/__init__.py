"""The pytest plugin. Until an agent is named, it only declares its options."""

from collections.abc import Generator
from dataclasses import fields

import pytest

from pytest_dsbench.core.errors import SettingsError
from pytest_dsbench.core.settings import Settings, option_name


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("dsbench", "data science benchmarks (--agent is short for --dsbench-agent)")
    for setting in fields(Settings):
        about, dest = setting.metadata, f"dsbench_{setting.name}"
        optional = {"nargs": "?", "const": about["bare"]} if about["bare"] else {}
        optional |= {"action": "append"} if about["repeatable"] else {}
        group.addoption(option_name(setting.name), dest=dest, metavar=about["metavar"], help=about["help"], **optional)
        parser.addini(dest, about["help"])


@pytest.hookimpl(wrapper=True)
def pytest_load_initial_conftests(parser: pytest.Parser, args: list[str]) -> Generator[None]:
    """Claim ``--agent`` only if it was typed and, with all conftests loaded, nobody else has."""
    yield
    if not _has_agent(args):
        return
    known, unknown = parser.parse_known_and_unknown_args(args)
    if _has_agent([*unknown, *known.file_or_dir]):  # An unknown option with a space in it is taken for a path.
        parser.getgroup("dsbench").addoption(
            "--agent", dest="dsbench_agent", action="append", metavar="NAME", help="see --dsbench-agent"
        )


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config: pytest.Config) -> None:
    if not all(name.strip() for name in config.getoption("dsbench_agent") or ()):
        raise pytest.UsageError("--agent is empty. Name an agent, such as reference.")
    if config.getoption("dsbench_agent") or config.getini("dsbench_agent"):
        from pytest_dsbench.plugin.activation import activate

        try:
            activate(config)
        except SettingsError as problem:  # An installed suite does not load.
            raise pytest.UsageError(str(problem)) from None


def _has_agent(args: list[str]) -> bool:
    return any(str(arg).partition("=")[0] == "--agent" for arg in args)
