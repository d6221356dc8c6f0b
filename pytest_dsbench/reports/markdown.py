"""``summary.md``, which suits a CI job's summary page."""

import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from pytest_dsbench.reports.junit import headline
from pytest_dsbench.reports.scores import SuiteScore, percent, span
from pytest_dsbench.reports.table import usage_lines
from pytest_dsbench.store.folder import StoredRun
from pytest_dsbench.util.text import one_line

if TYPE_CHECKING:
    from jinja2 import Template

_TEMPLATE = Path(__file__).with_name("assets") / "summary.md.jinja"


def summary(run: StoredRun, scores: Sequence[SuiteScore]) -> str:
    return _template().render(info=run.info, results=run.results, scores=scores, usage=usage_lines(run))


@cache
def _template() -> "Template":
    import jinja2

    environment = jinja2.Environment(undefined=jinja2.StrictUndefined, trim_blocks=True, keep_trailing_newline=True)
    environment.filters |= {"plain": plain, "code": _code, "percent": percent, "span": span, "headline": headline}
    return environment.from_string(_TEMPLATE.read_text(encoding="utf-8"))


def plain(text: str, limit: int = 400) -> str:
    """One line that Markdown shows as it is."""
    return re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", one_line(text, limit))


def _code(text: str) -> str:
    """In a code span, a model's text makes no link, image, mention or tag."""
    return (
        "`" + one_line(text, 160).replace("`", "'").replace("<", "\N{SINGLE LEFT-POINTING ANGLE QUOTATION MARK}") + "`"
    )
