"""Browse every run under a folder: a leaderboard, comparisons, transcripts, and runs as they go."""

import errno
import os
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from pytest_dsbench.cli.commands import say
from pytest_dsbench.core.errors import SettingsError
from pytest_dsbench.util.peers import UNCHECKED, PeerCheck, own_user_check

if TYPE_CHECKING:
    from pytest_dsbench.reports.viewer.server import Viewer

PORT = 8765


def configure(parser: ArgumentParser) -> None:
    parser.add_argument(
        "folder", nargs="?", type=Path, metavar="FOLDER", help="default: reports if there is one, or else this folder"
    )
    how = parser.add_mutually_exclusive_group()
    how.add_argument("--port", type=int, metavar="N", help=f"on 127.0.0.1; default: {PORT}, or a free one; 0: any")
    how.add_argument("--export", type=Path, metavar="DIR", help="write the same pages as a static site, and end")
    parser.add_argument(
        "--no-gold", action="store_true", help="leave out references, tests, gold answers and the graders' words"
    )
    parser.add_argument("--all-users", action="store_true", help="let the other users of this machine read the runs")


def run(arguments: Namespace) -> int:
    folder = (arguments.folder or Path("reports" if Path("reports").is_dir() else ".")).expanduser()
    if not folder.is_dir():
        cause = "is not a folder" if folder.exists() else "does not exist"
        raise SettingsError(f"{folder} {cause}. Name a folder that holds runs, or that will.")
    if arguments.export:
        _export(folder, arguments.export.expanduser(), with_gold=not arguments.no_gold)
        return 0
    if arguments.no_gold:
        raise SettingsError("--no-gold applies to an export. Add --export DIR.")
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # NumPy's threads would only spin beside sums this small.
    admits = None if arguments.all_users else own_user_check()
    with _listen(folder, arguments.port, admits) as viewer:
        say(f"The runs under {folder.resolve()} are at {viewer.url} (Ctrl-C to stop)")
        if not (admits or arguments.all_users):
            say(UNCHECKED)
        viewer.serve_forever()
    return 0


def _listen(folder: Path, port: int | None, admits: PeerCheck | None) -> "Viewer":
    from pytest_dsbench.reports.viewer.server import Viewer

    try:
        return Viewer(folder, PORT if port is None else port, admits)
    except OverflowError:
        raise SettingsError(f"--port={port} is not valid: it must be from 0 to 65535.") from None
    except OSError as problem:
        if port is None and problem.errno == errno.EADDRINUSE:
            return Viewer(folder, 0, admits)
        raise SettingsError(f"Port {port or PORT} cannot be used: {problem.strerror}. Try --port=0.") from None


def _export(folder: Path, target: Path, *, with_gold: bool) -> None:
    from pytest_dsbench.reports.viewer.catalog import Catalog
    from pytest_dsbench.reports.viewer.site import export

    catalog = Catalog(folder, with_gold=with_gold)
    catalog.scan()
    if not catalog.listings:
        raise SettingsError(f"{folder} holds no run: no folder under it has a run.json.")
    try:
        export(catalog, target)
    except OSError as problem:
        raise SettingsError(f"The site cannot be written: {problem}") from None
    problems = [listing.problem for listing in catalog.listings.values() if listing.problem]
    for cause in problems:
        say(f"listed, but not read: {cause}")
    count = len(catalog.listings) - len(problems)
    say(f"wrote {count} {'run' if count == 1 else 'runs'} to {target / 'index.html'}")
    if with_gold:
        say("It shows references and gold answers. To publish it without them, add --no-gold.")
