"""Finds the weaknesses of a task: work that earns its reward for nothing, answers in plain sight, and chance."""

import csv
import io
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path, PurePosixPath

from pytest_dsbench.extend import MAX_OUTPUT_MB, DataError, Submission, Suite, Verdict, files_in
from pytest_dsbench.suites.tasks.evidence import as_text
from pytest_dsbench.suites.tasks.files import Files
from pytest_dsbench.suites.tasks.folders import TaskFolder
from pytest_dsbench.suites.tasks.grader import parameters_of
from pytest_dsbench.suites.tasks.leaks import leaks

_DONE = "Done."
_CONSTANTS = ("0", "1", "yes", "no", "A")
_MOST_INPUTS = 10
_FILE_NAME = re.compile(r"(?<![\w/.-])(output/)?((?:[\w-]+/)*[\w-][\w.-]*\.[a-z][a-z0-9]{1,6})\b")

Probe = tuple[str, str, Submission]
"""The finding's name, what was handed in, and the submission."""


def audit(suite: Suite, folder: TaskFolder, files: Files, repeats: int) -> dict[str, str]:
    inputs = dict(files_in(files.inputs(folder)))
    found, reference, bar = _try_reference(suite, folder, repeats)
    for finding, what, submission in _probes(folder, inputs, reference):
        if finding in found:
            continue
        verdict = _grade(suite, folder, submission)
        if verdict.reward and verdict.reward >= bar:
            found[finding] = f"{what} earns {verdict.reward:.4g}"
    private = dict(files_in(files.of(folder, "private")))
    return found | dict(leaks(folder.prompt(), _gold_text(folder, reference), inputs, private))


def _try_reference(suite: Suite, folder: TaskFolder, repeats: int) -> tuple[dict[str, str], Submission, float]:
    """The findings, the reference, and the reward that idle work must not reach."""
    if not (folder.expected or "solution" in folder.names):
        return {"no_solution": "nothing shows that the task can be passed"}, Submission(""), 1.0
    references, failures = [], []
    for _ in range(repeats):
        try:
            references.append(suite.reference(folder.task))
        except DataError as problem:
            failures.append(str(problem))
    if not references:
        return {"reference_fails": failures[0]}, Submission(""), 1.0
    verdicts = [_grade(suite, folder, reference) for reference in references]
    again = [verdicts[0], *(_grade(suite, folder, references[0]) for _ in range(2 * (repeats - 1)))]
    again += [verdict for verdict, other in zip(verdicts, references, strict=True) if other == references[0]]
    rewards = {verdict.reward for verdict in verdicts}
    best = max(verdict.reward or 0.0 for verdict in verdicts + again)
    found = {}
    if len({verdict.reward for verdict in again}) > 1:
        found["flaky_grader"] = f"one and the same submission earns {_listed(again)}"
    elif not best:
        found["reference_fails"] = verdicts[0].message
    elif failures or len(rewards) > 1:
        found["flaky_reference"] = failures[0] if failures else f"runs of the solution earn {_listed(verdicts)}"
    elif best < 1:
        found["reference_falls_short"] = f"the solution earns {best:.4g}: {verdicts[0].message}"
    return found, references[0], best or 1.0


def _grade(suite: Suite, folder: TaskFolder, submission: Submission) -> Verdict:
    verdict = suite.grade(folder.task, submission)
    if verdict.status.outcome == "error" and verdict.status != DataError.status:  # Such as the judge's outage.
        raise DataError(verdict.message)
    return verdict


def _listed(verdicts: list[Verdict]) -> str:
    return " and ".join(sorted({"an error" if v.reward is None else f"{v.reward:.6g}" for v in verdicts}))


def _probes(folder: TaskFolder, inputs: Mapping[str, Path], reference: Submission) -> Iterator[Probe]:
    yield "accepts_nothing", f"the reply {_DONE!r} with no file", Submission(_DONE)
    if _reads_answer(folder):
        for constant in _CONSTANTS:
            yield "accepts_constant", f"the answer {constant}", Submission(constant)
    if folder.expected:
        return
    names = list(reference.files) or _names_in(folder.prompt(), inputs)
    if names:
        yield "accepts_empty", f"an empty {', '.join(names[:3])}", Submission(_DONE, files=dict.fromkeys(names, b""))
    yield from _copies(inputs, names)
    for number in (0, 1):
        files = {name: _with_constant(name, data, number) for name, data in reference.files.items()}
        if changed := {name: data for name, data in files.items() if data is not None}:
            what = f"{number} for every value in {', '.join(list(changed)[:3])}"
            yield "accepts_constant", what, Submission(_DONE, files=changed)


def _copies(inputs: Mapping[str, Path], names: list[str]) -> Iterator[Probe]:
    """The inputs under their own names, with each in turn also as every output file of its type."""
    room, copies = (MAX_OUTPUT_MB // 4) << 20, {}
    for name, path in sorted(inputs.items(), key=lambda item: item[1].stat().st_size)[:200]:
        room -= path.stat().st_size
        if room >= 0:
            copies[name] = path.read_bytes()
    renamed = []
    for name in list(copies)[:_MOST_INPUTS]:
        alike = [other for other in names if other not in copies and _ending(other) == _ending(name)][:3]
        if alike:
            renamed.append((f"a copy of input/{name} as {alike[0]}", copies | dict.fromkeys(alike, copies[name])))
    for what, files in renamed or ([("a copy of input/", copies)] if copies else []):
        yield "accepts_input", what, Submission(_DONE, files=files)


def _with_constant(name: str, data: bytes, constant: int) -> bytes | None:
    """A file of the same shape. A table keeps its header and its first column, which usually holds the ids."""
    text, ending = as_text(data), _ending(name)
    if text is None:
        return None
    if ending == ".json":
        with suppress(ValueError, RecursionError):
            return json.dumps(json.loads(text, parse_int=lambda _: constant, parse_float=lambda _: constant)).encode()
    if ending not in (".csv", ".tsv"):
        return str(constant).encode() if ending == ".txt" else None
    delimiter = max(",;\t", key=text.partition("\n")[0].count)
    with suppress(csv.Error):
        rows = list(csv.reader(io.StringIO(text), delimiter=delimiter))
        flat = [[row[0], *[constant] * (len(row) - 1)] if len(row) > 1 else [constant] for row in rows[1:] if row]
        csv.writer(table := io.StringIO(), delimiter=delimiter, lineterminator="\n").writerows([*rows[:1], *flat])
        return table.getvalue().encode()
    return None


def _names_in(prompt: str, inputs: Mapping[str, Path]) -> list[str]:
    """The files that a prompt seems to ask for."""
    found = [name for is_output, name in _FILE_NAME.findall(prompt) if is_output or name not in inputs]
    return list(dict.fromkeys(name for name in found if not name.startswith("input/")))[:20]


def _reads_answer(folder: TaskFolder) -> bool:
    script = folder.file("grader")
    return bool(folder.expected) or (script is not None and "answer" in parameters_of(script))


def _gold_text(folder: TaskFolder, reference: Submission) -> str:
    if folder.expected:
        return folder.expected.text
    return str(reference.content) if _reads_answer(folder) and not reference.files else ""


def _ending(name: str) -> str:
    return PurePosixPath(name).suffix.lower()
