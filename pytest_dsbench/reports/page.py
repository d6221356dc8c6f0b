"""The HTML around the scripts, and ``report.html``: one file that needs no network.

The scripts draw *documents*, which are JSON. ``report.html`` embeds its run's, and the viewer loads them by path.
"""

import json
from base64 import b64encode
from collections.abc import Iterable, Iterator, Sequence
from hashlib import sha256
from pathlib import Path
from typing import Any

from pytest_dsbench.reports.excerpts import excerpts
from pytest_dsbench.reports.overview import overview
from pytest_dsbench.reports.scores import SuiteScore
from pytest_dsbench.reports.table import summary_lines
from pytest_dsbench.store.folder import Key, StoredRun
from pytest_dsbench.util.files import replacing

MOST_PER_TASK = 200_000
_EMBEDDED_CHARACTERS = 30_000_000
_EMBEDDED_IMAGE_CHARACTERS = 20_000_000
_ASSETS = Path(__file__).with_name("assets")
_SHARED = ("dom", "address", "text", "evidence", "transcript", "run")


def write_page(path: Path, run: StoredRun, scores: Sequence[SuiteScore]) -> None:
    def documents() -> Iterator[tuple[str, object]]:
        yield "run", overview(run, scores)
        yield from (
            (f"{suite}/{item}", found) for (suite, item), found in run_excerpts(run, _EMBEDDED_IMAGE_CHARACTERS)
        )

    parts = html(run.info.agent, ["report"], "", "\n".join(summary_lines(run, scores)), documents())
    with replacing(path) as file:
        file.writelines(parts)


def run_excerpts(run: StoredRun, image_allowance: int) -> Iterator[tuple[Key, dict[str, Any]]]:
    """Of every item, in a size that one page can hold. They are never all in memory."""
    items = run.info.items
    allowance = min(MOST_PER_TASK, _EMBEDDED_CHARACTERS // max(1, len(items)))
    for key in items:
        found = excerpts(run.folder, key, allowance, image_allowance)
        image_allowance -= sum(len(i.get("url", "")) for block in found["blocks"] for i in block.get("images", ()))
        yield key, found


def html(
    title: str, scripts: Sequence[str], sources: str, summary: str = "", documents: Iterable[tuple[str, object]] = ()
) -> Iterator[bytes]:
    """``sources`` continues the policy's ``script-src``. ``summary`` is all that shows where scripts are blocked."""
    import jinja2

    texts = [(_ASSETS / f"{name}.js").read_text(encoding="utf-8") for name in (*_SHARED, *scripts)]
    script = "\n".join(['"use strict";', *texts])
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_ASSETS), autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True
    )
    parts = environment.get_template("page.html").generate(
        title=title,
        summary=summary,
        documents=map(to_json, documents),
        sources=sources,
        script=script,
        script_digest=b64encode(sha256(script.encode()).digest()).decode(),
    )
    return (part.encode(errors="backslashreplace") for part in parts)


def to_json(document: object) -> str:
    """Safe inside a script element, and readable by a browser even if a figure is not a number."""
    try:
        text = json.dumps(document, separators=(",", ":"), allow_nan=False)
    except ValueError:
        text = json.dumps(json.loads(json.dumps(document), parse_constant=lambda _: None))
    return text.replace("<", "\\u003c")
