"""Agents that submit stored answers: the gold ones, or recorded ones."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from hashlib import sha256
from pathlib import Path
from typing import Any

from pytest_dsbench.core.episode import Episode
from pytest_dsbench.core.errors import DataError, Outage, Status
from pytest_dsbench.core.records import Submission, item_name
from pytest_dsbench.core.suite import Suite
from pytest_dsbench.store.data import json_lines
from pytest_dsbench.store.folder import Key, read_attempt, read_run, split_item, task_folder
from pytest_dsbench.util.text import suggestion

Entry = tuple[str, str, Submission | Path]
"""Where an answer stands, the id of its task, and the answer or its file."""


class Reference:
    reads_inputs = False
    ends_itself = True

    def __init__(self, suites: Mapping[str, Suite]) -> None:
        self._suites = suites

    def __call__(self, episode: Episode) -> None:
        suite = self._suites[episode.task.suite]
        _record_question(suite, episode)
        episode.submit(suite.reference(episode.task))


class Replay:
    reads_inputs = False
    ends_itself = True

    def __init__(self, path: Path, suites: Mapping[str, Suite]) -> None:
        if not path.exists():
            raise DataError(f"{path} does not exist, so there is nothing to replay")
        self._suites = suites
        self.items: Sequence[Key] | None = None
        """For a run folder, the items that it selected."""
        self._run: _RecordedRun | None = None
        self._answers: dict[tuple[str, str], Submission | Path] = {}
        if (path / "run.json").exists():
            self._run = _RecordedRun(path, suites)
            self.items = self._run.items
            self.suites = {suite for suite, _ in self.items}
            self.notes = self._run.notes
        else:
            self._read_answers(path, suites)

    def _read_answers(self, path: Path, suites: Mapping[str, Suite]) -> None:
        tasks = {task.id.lower(): task for suite in suites.values() for task in suite.tasks()}
        whole = all(suites[name].origin() == "benchmark" for name in {task.suite for task in tasks.values()})
        owners = Counter(task.id.lower() for suite in suites.values() for task in suite.tasks())
        places: dict[str, str] = {}
        for where, name, answer in _folder(path) if path.is_dir() else _lines(path, suites):
            if places.setdefault(name := name.strip().lower(), where) != where:
                raise DataError(f"{where}: {name} already has an answer, at {places[name]}")
            if owners[name] > 1:
                raise DataError(f"{where}: more than one suite has a task {name}")
            if task := tasks.get(name):
                self._answers[task.suite, task.id] = answer
            elif whole:  # A user's folder may be a subset, and then surplus answers are no mistake.
                raise DataError(f"{where}: there is no task {name}.{suggestion(name, list(tasks))}")
        if not self._answers:
            raise DataError(f"{path} holds no answer for any task of this data")
        self.suites = {suite for suite, _ in self._answers}
        surplus = len(places) - len(self._answers)
        self.notes = [f"{surplus} answers in {path.name} are for tasks that this data lacks"] * bool(surplus)

    @property
    def digest(self) -> str:
        total = sha256(self._run.identity if self._run else b"")
        for key, answer in sorted(self._answers.items()):
            total.update(answer.read_bytes() if isinstance(answer, Path) else ascii(answer).encode())
            total.update(ascii(key).encode())
        return total.hexdigest()[:12]

    def __call__(self, episode: Episode) -> None:
        if self._run:
            self._run.play(episode)
            return
        _record_question(self._suites[episode.task.suite], episode)
        answer = self._answers.get((episode.task.suite, episode.task.id))
        if answer is None:
            episode.fail(Status.NO_ANSWER, "the replayed answers have none for this task")
        episode.submit(Submission(answer.read_bytes()) if isinstance(answer, Path) else answer)


class _RecordedRun:
    """An earlier run's episodes, which end now as they did then."""

    def __init__(self, folder: Path, suites: Mapping[str, Suite]) -> None:
        run = read_run(folder)
        known = {(task.suite, task.id) for suite in suites.values() for task in suite.tasks()}
        self.items = [(suite, item) for suite, item in run.info.items if (suite, split_item(item)[0]) in known]
        if not self.items:
            raise DataError(f"The run {folder} has no task of this data. Name its data with --dsbench-data.")
        self.identity = ascii((run.info.started, run.info.fingerprint, run.info.items)).encode()
        self.notes = []
        for name in dict.fromkeys(suite for suite, _ in self.items):
            if (then := run.info.fingerprint.get(f"{name}.data")) != suites[name].identity()["data"]:
                self.notes.append(f"the replayed {name} answers were given on other data: {then}")
        self._folder = folder
        self._errors = {(result.suite, result.name): result for result in run.results if result.reward is None}

    def play(self, episode: Episode) -> None:
        key = episode.task.suite, item_name(episode.task.id, episode.epoch)
        attempt = read_attempt(self._folder, key)
        for event in attempt.transcript if attempt else ():
            episode.record(**event)
        episode.details.update(attempt.details if attempt else {})
        if attempt and attempt.submission:
            episode.submit(attempt.submission)
            return
        ending = (attempt.verdict if attempt else None) or self._errors.get(key)
        if ending is None:
            raise DataError(f"the replayed run has no episode for this task in {task_folder(Path(), key)}")
        if ending.reward is not None:
            episode.fail(ending.status, ending.message)
        outage = Outage(f"in the replayed run: {ending.message}")
        outage.status = ending.status
        raise outage


def _record_question(suite: Suite, episode: Episode) -> None:
    """For the report."""
    try:
        if question := suite.question(episode.task):
            episode.record("prompt", text=question, images=[])
    except DataError as problem:  # A stored answer can often be graded all the same.
        episode.record("note", text=f"the prompt cannot be shown: {problem}")


def _folder(path: Path) -> Iterator[Entry]:
    for file in sorted(path.iterdir()):
        if file.suffix.lower() == ".csv" and file.is_file() and not file.name.startswith("."):
            yield str(file), file.stem, file


def _lines(path: Path, suites: Mapping[str, Suite]) -> Iterator[Entry]:
    for where, raw in json_lines(path):
        record = {key.strip().lower(): value for key, value in raw.items()}
        if "task" in record and "answer" in record:
            yield where, str(record["task"]), Submission(_answer_text(where, record["answer"]), is_reply=True)
        else:
            task, reply = _in_own_format(where, record, suites)
            yield where, task, Submission(reply, is_reply=True)


def _in_own_format(where: str, record: Mapping[str, Any], suites: Mapping[str, Suite]) -> tuple[str, str]:
    for suite in suites.values():
        try:
            found = suite.recorded_answer(record)
        except ValueError as problem:
            raise DataError(f"{where}: {problem}") from None
        if found:
            return found
    raise DataError(f'{where}: a line needs "task" and "answer", or the format of a benchmark\'s published answers')


def _answer_text(where: str, answer: object) -> str:
    if answer is None:
        raise DataError(f'{where}: "answer" is null; leave the line out if there is no answer')
    return answer if isinstance(answer, str) else json.dumps(answer)
