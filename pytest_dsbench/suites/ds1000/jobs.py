"""One run of a problem's tests on one solution: what the sandbox is sent, and what its report means."""

import json
import re
import secrets
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from hashlib import sha256
from pathlib import Path
from typing import Any

from pytest_dsbench.extend import BrokenEnvironment, Finished, Layer, Limits, Scalar, Status, Verdict
from pytest_dsbench.suites.ds1000.libraries import absent_for, layers_for, program_for
from pytest_dsbench.suites.ds1000.pool import Pool
from pytest_dsbench.suites.ds1000.problems import Problem
from pytest_dsbench.suites.ds1000.template_checks import tests_for_checker

SEED = 20221118
"""Not one that a problem might ask a solution to set."""
_USUAL_RUN = 'exec(code, test_env)\n        assert exec_test(test_env["result"], expected_result)'
_STRICT_NEEDS = ("def generate_test_case(", "exec_context =")
_USES_FILES = re.compile(r"\bopen\(|\.save|\bos\.")
"""A case that was made for an earlier job would lack the files that making it leaves."""
_NAMES_THE_MOUNT = re.compile(r"(?:(?<![\w.])|\.\.)/input\b")
_MOST_LENT_BYTES = 64 << 20
"""Copying more for each job would take about as long as starting a sandbox that has them mounted."""
_MARKS = re.compile(r"(started\n)?(official\n)?")
_NOTHING_FURTHER = "The tests pass. The strict tests found no input to change"
_TAMPERED = "The solution tampered with its grading: "


@dataclass(frozen=True)
class Job:
    problem: Problem
    solution: str
    is_reference: bool = False
    permitted: Sequence[str] | None = None
    """What the tests may ask of objects that are not data, once that is known."""
    write_back: bool = True
    """Whether the tests see what a function does to its arguments."""
    redraw: bool = True
    pixels: str = ""
    """A summary of the reference's picture, if it is known. A solution that saves this picture has passed."""
    strict: Mapping[str, Any] | None = None
    """The options of ``inside/strict.py``."""
    probe: str = ""
    """For an audit: which of ``probes.py`` spoils the solution's results."""
    seed: int = SEED
    seconds: float | None = None
    """Its time limit, if not the sandbox's."""
    shares_checker: bool = False
    """Whether its tests are known to leave nothing behind that ``inside/memory.py`` would miss."""
    explains: bool = False
    """Whether a failure's report must say which statement of the tests failed."""


@dataclass(frozen=True)
class Report:
    status: str
    """A ``Status``, or what keeps the checker from one: ``survey``, ``unsendable``, ``needs`` or ``killed``."""
    message: str
    log: str = ""
    pixels: str = ""
    """A summary of the picture that a wrong answer saved."""
    picture: str = ""
    passed_official: bool = False
    used: Sequence[str] = ()
    changed_arguments: bool = False
    details: Mapping[str, Scalar] = field(default_factory=dict)
    seconds: float = 0.0
    """What it was charged against its time limit."""
    failed_lines: Sequence[int] = ()
    finding: str = ""
    expected_picture: str = ""
    """These three are for a failure's ``Evidence``."""

    @property
    def passes_officially(self) -> bool:
        return self.passed_official or self.status == Status.PASSED

    def verdict(self) -> Verdict:
        status = Status(self.status)
        if status is Status.ENVIRONMENT_ERROR:
            raise BrokenEnvironment(self.message)
        passes = _NOTHING_FURTHER if self.details.get("strict_inputs") == 0 else "The tests pass"
        message = {Status.PASSED: passes, Status.CHEATING: _TAMPERED + self.message}.get(status, self.message)
        return Verdict(status, message, float(status is Status.PASSED), self.details, self.log, picture=self.picture)


def run(pool: Pool, job: Job) -> Report:
    layers = layers_for(job.problem, job.solution)
    may_retry, lends = True, _can_lend(job, pool.limits)
    while True:
        absent = absent_for(job.problem, layers)
        report = _run_once(pool, job, layers, list(absent), lends=lends)
        if report is None or (lends and report.status == Status.DISK_LIMIT):
            lends = False
            continue
        if report.status == "needs" and report.message in absent:
            layers.add(absent[report.message])
        elif report.status == "needs":
            return replace(report, status=Status.CHEATING, message="it forged a verdict")
        elif report.status != "killed":
            return report
        elif not may_retry:
            return replace(report, status=Status.CRASHED)
        else:  # Perhaps by a host that is out of memory, or shuts down. Only twice is it the solution's doing.
            may_retry = False


def _run_once(pool: Pool, job: Job, layers: Collection[Layer], absent: list[str], *, lends: bool) -> Report | None:
    """If it ``lends`` the problem's inputs, any sandbox will do, but a solution that writes to them gets no report."""
    program, token = program_for(job.problem, job.solution, layers), secrets.token_hex(16)
    payload = {**_payload(job), "token": token, "absent": absent}
    lent, mounted = (job.problem.inputs, {}) if lends else ({}, job.problem.inputs)
    with pool.sandbox(mounted, layers, program) as sandbox:
        limits = replace(sandbox.limits, seconds=job.seconds or sandbox.limits.seconds)
        outcome = sandbox.call(program, payload, limits.seconds, shares_checker=job.shares_checker, inputs=lent)
    if outcome is None:
        return None
    finished, seconds = outcome
    return replace(_read(finished, token, limits), seconds=seconds)


def _can_lend(job: Job, limits: Limits) -> bool:
    """Whether copies of the problem's inputs can stand in for mounts, which would need a new sandbox."""
    if not job.problem.inputs or _NAMES_THE_MOUNT.search(f"{job.solution}\n{job.problem.tests}"):
        return False
    paths = [path for top in job.problem.inputs.values() for path in (top, *top.rglob("*"))]
    # A file costs about as much to copy as 64 KB of its content do.
    size = sum(path.stat().st_size + (64 << 10) for path in paths if path.is_file())
    return size <= min(_MOST_LENT_BYTES, (limits.disk_mb << 20) // 4)


def is_usual(tests: str) -> bool:
    """Whether the tests read nothing of a solution's but ``result``, in the benchmark's way."""
    return _USUAL_RUN in tests and tests.count("test_env") == 3 and tests.count("exec(") == 1


def _payload(job: Job) -> dict[str, Any]:
    tests = tests_for_checker(job.problem)
    usual = is_usual(tests)
    comparison = tests[tests.find("def exec_test") : tests.rfind("exec_context =")] if usual else tests
    # A solution's own functions could run in the middle of drawing, as callbacks, and change anything.
    shortcuts = not re.search(r"\b(def|lambda|class)\b", job.solution)
    return {
        "tests": tests,
        "topic": _topic(job, tests) if job.shares_checker else "",
        "keeps_cases": usual and not _USES_FILES.search(tests),
        "solution": job.solution,
        "start": {"seed": job.seed, "shortcuts": shortcuts, "redraw": job.redraw},
        "pixels": job.pixels,
        "wanted": ["result"] if usual else None,
        "masks": bool(re.search(r"mask|\bma\.", comparison, re.IGNORECASE)),
        "ignored": sorted(job.problem.ignored),
        "is_reference": job.is_reference,
        "permitted": job.permitted,
        "write_back": job.write_back,
        "explains": job.explains,
        "strict": job.strict if usual and all(name in tests for name in _STRICT_NEEDS) else None,
        "probe": job.probe and _probe(job.probe, usual=usual),
    }


def _topic(job: Job, tests: str) -> str:
    """A digest of all that a problem's cases are made from."""
    strict = {name: value for name, value in (job.strict or {}).items() if name != "solution"}
    return sha256(json.dumps([tests, job.seed, strict]).encode()).hexdigest()


def _probe(name: str, *, usual: bool) -> str:
    """The text of a function that the checker calls in place of a solution's code."""
    text = Path(__file__).with_name("probes.py").read_text()
    call = f"space['spoil'](globals(), {name!r}, {usual}, source, is_official)"
    return f"lambda source, is_official: exec({text!r}, space := {{}}) or {call}"


def _read(finished: Finished, token: str, limits: Limits) -> Report:
    text = finished.report.decode(errors="replace")
    marks = _MARKS.match(text)
    assert marks
    text = text[marks.end() :]
    report = Report("", "", finished.output, passed_official=bool(marks[2]))
    if finished.limit:
        return replace(report, status=finished.limit, message=f"The solution {limits.explain(finished.limit)}")
    if text.startswith(f"{token}\n"):
        _, status, pixels, picture, facts, message = text.split("\n", 5)
        if status == "ended":
            status, message = _unsigned(finished.exit_code, "")
        return replace(report, status=status, message=message, pixels=pixels, picture=picture, **json.loads(facts))
    status, message = _unsigned(finished.exit_code, text.replace(token, ""))
    if not (marks[1] or status == "killed"):
        status, message = Status.ENVIRONMENT_ERROR, f"the problem's own set-up ended with code {finished.exit_code}"
    return replace(report, status=status, message=message)


def _unsigned(exit_code: int, text: str) -> tuple[str, str]:
    """The checker or the solver did not get to the end."""
    if found := re.match(r"\n(cheating|needs)\n", text):
        return found[1], text[found.end() :]
    if text:
        return Status.CHEATING, "it forged a verdict"
    if exit_code < 0:
        return (
            "killed" if exit_code in (-9, -15) else Status.CRASHED,
            f"The solution's process was ended by signal {-exit_code}",
        )
    return Status.EARLY_EXIT, "The solution exited before its result was checked"
