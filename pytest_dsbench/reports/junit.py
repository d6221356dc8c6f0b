"""JUnit XML: the properties of a test case and of the test suite, and the files that hold them."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from pytest_dsbench.core.records import Result, Usage
from pytest_dsbench.reports.scores import SuiteScore
from pytest_dsbench.store.folder import StoredRun
from pytest_dsbench.util.files import replacing
from pytest_dsbench.util.text import printable

_COUNTED = {"failures": "failure", "errors": "error", "skipped": "skipped"}


def headline(result: Result) -> str:
    """Enough for a dashboard that shows no properties."""
    return f"{result.status}: {result.message}"


def case_properties(result: Result) -> dict[str, str]:
    properties: dict[str, object] = {} if result.reward is None else {"reward": result.reward}
    properties |= {"status": result.status.value, "message": result.message, **result.tags, **result.details}
    properties |= {name: getattr(result, name) for name in ("turns", "agent_seconds", "model_seconds", "grade_seconds")}
    properties |= _usage_properties(result.usage, "") | _usage_properties(result.judge_usage, "judge_")
    return {name: str(value) for name, value in properties.items()}


def write_junit(path: Path, run: StoredRun, scores: Sequence[SuiteScore]) -> None:
    """The run folder's own file."""
    with _document(path) as file:
        _write_suite(file, Element("testsuite", name="dsbench", timestamp=run.info.started), run, scores)


def complete_junit(path: Path, runs: Mapping[str, tuple[StoredRun, Sequence[SuiteScore]]], prefix: str = "") -> None:
    """Put the journals' results into the file that pytest wrote for ``--junitxml``. ``runs`` is by agent.

    pytest's own cases can lack a task that ended as the run was stopped, or list one twice whose worker died.
    """
    suites = {name for run, _ in runs.values() for name in run.info.suites}
    ours = re.compile(rf"(.*\.)?dsbench\.({'|'.join(map(re.escape, suites))})")
    suite = Element("testsuite", name="pytest")
    others = []
    with suppress(OSError, ElementTree.ParseError):
        for _, element in ElementTree.iterparse(path):
            if element.tag == "testsuite":
                suite = element
            elif element.tag == "testcase":
                is_ours = ours.fullmatch(element.get("classname", "")) and not _is_plain_skip(element)
                if is_ours or "name" not in element.attrib:  # Ctrl-C leaves a nameless case.
                    element.clear()
                else:
                    others.append(element)
    suite[:] = [*suite.findall("properties"), *others]
    with _document(path) as file:
        if "" not in runs and len(suite):
            _set_counts(suite, ())
            file.write(_encoded(suite))
        for agent, (run, scores) in runs.items():
            # Each agent of a sweep has a suite of its own, because the scores are a suite's properties.
            own = Element("testsuite", name=f"dsbench.{agent}", timestamp=run.info.started) if agent else suite
            _write_suite(file, own, run, scores, f"{prefix}." if prefix else "", f"{agent}/" if agent else "")


def _is_plain_skip(case: Element) -> bool:
    return case.find("skipped[@type='pytest.skip']") is not None


@contextmanager
def _document(path: Path) -> Iterator[BinaryIO]:
    with replacing(path) as file:
        file.write(b'<?xml version="1.0" encoding="utf-8"?>\n<testsuites name="dsbench">')
        yield file
        file.write(b"</testsuites>\n")


def _write_suite(
    file: BinaryIO, suite: Element, run: StoredRun, scores: Sequence[SuiteScore], prefix: str = "", agent: str = ""
) -> None:
    """Add the run to ``suite``. Cases are written one by one, as a tree of them all is large."""
    _set_counts(suite, run.results)
    suite.attrib.setdefault("time", f"{sum(result.seconds for result in run.results):.3f}")
    _add_properties(suite, _suite_properties(run, scores))
    file.write(_encoded(suite).removesuffix(b"</testsuite>"))
    file.writelines(b"\n" + _encoded(_case(result, prefix, agent)) for result in run.results)
    file.write(b"\n</testsuite>")


def _set_counts(suite: Element, results: Sequence[Result]) -> None:
    """Of the cases that it has, and of the results that are to follow."""
    others = suite.findall("testcase")
    outcomes = Counter(result.status.outcome for result in results)
    outcomes.update(child.tag for case in others for child in case)
    suite.attrib |= {name: str(outcomes[tag]) for name, tag in _COUNTED.items()}
    suite.attrib["tests"] = str(len(results) + len(others))


def _case(result: Result, prefix: str, agent: str) -> Element:
    """``prefix`` opens its class name, and ``agent`` its parameter."""
    names = {"classname": f"{prefix}dsbench.{result.suite}", "name": f"test_task[{agent}{result.name}]"}
    case = Element("testcase", names, time=f"{result.seconds:.3f}")
    _add_properties(case, case_properties(result))
    if (outcome := result.status.outcome) != "pass":
        SubElement(case, outcome, message=headline(result), type=result.status.value).text = headline(result)
    return case


def _suite_properties(run: StoredRun, scores: Iterable[SuiteScore]) -> dict[str, str]:
    info = run.info
    properties: dict[str, object] = {"agent": info.agent, "version": info.version, **info.fingerprint}
    for score in scores:
        total = score.total
        own: dict[str, object] = {"score": "unknown" if total.score is None else total.score}
        own |= {"ci_low": total.interval[0], "ci_high": total.interval[1]} if total.interval else {}
        own |= {"complete": str(not score.ungraded).lower(), "origin": score.selection.origin}
        own |= {"tasks": len(score.selection.items), "passed": total.passed, "errors": total.errors}
        own |= {figure.key: figure.value for figure in score.figures}
        own |= {"note": "; ".join(score.caveats)} if score.caveats else {}
        properties |= {f"{score.name}.{key}": value for key, value in own.items()}
    if info.gates:
        properties["gate"] = "passed" if all(gate.passed for gate in info.gates) else "failed"
    properties["turns"] = sum(result.turns for result in run.results)
    properties["agent_seconds"] = round(sum(result.agent_seconds for result in run.results), 3)
    properties["model_seconds"] = round(sum(result.model_seconds for result in run.results), 3)
    if run.estimated:
        properties["estimated_cost"] = round(run.estimated, 8)
    properties |= _usage_properties(run.usage, "") | _usage_properties(run.judge_usage, "judge_")
    return {name: str(value) for name, value in properties.items()}


def _usage_properties(usage: Usage | None, prefix: str) -> dict[str, object]:
    values = vars(usage) if usage else {}
    return {prefix + name: "unknown" if value is None else round(value, 8) for name, value in values.items()}


def _add_properties(parent: Element, properties: Mapping[str, str]) -> None:
    holder = parent.find("properties")
    if holder is None:
        parent.insert(0, holder := Element("properties"))
    for name, value in properties.items():
        SubElement(holder, "property", name=name, value=value)


def _encoded(element: Element) -> bytes:
    return printable(ElementTree.tostring(element, encoding="unicode")).encode()
