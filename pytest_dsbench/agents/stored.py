"""Agents that submit stored answers: the gold ones, or recorded ones."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from hashlib import sha256
from itertools import islice
from pathlib import Path

from pytest_dsbench.agents.recorded import entries
from pytest_dsbench.core.agent import DeclaredAgent
from pytest_dsbench.core.episode import Episode
from pytest_dsbench.core.errors import DataError, Status, outage_of
from pytest_dsbench.core.records import Attempt, Result, Submission, item_name
from pytest_dsbench.core.suite import Suite
from pytest_dsbench.sandbox.inside.files import read_outputs
from pytest_dsbench.store.digests import digest_of
from pytest_dsbench.store.folder import Key, StoredRun, read_attempt, read_run, split_item, task_folder
from pytest_dsbench.util.text import suggestion

_MOST_COMPARED = 20
_NO_COPIES = "Each epoch needs an answer of its own, since a copy would count as another try."


class Reference(DeclaredAgent):
    reads_inputs = False

    def __init__(self, suites: Mapping[str, Suite]) -> None:
        self._suites = suites

    def __call__(self, episode: Episode) -> None:
        suite = self._suites[episode.task.suite]
        _record_question(suite, episode)
        episode.submit(suite.reference(episode.task))


class Replay(DeclaredAgent):
    reads_inputs = False

    def __init__(self, path: Path, suites: Mapping[str, Suite], epochs: int = 1) -> None:
        if not path.exists():
            raise DataError(f"{path} does not exist, so there is nothing to replay")
        self._suites = suites
        self.items: Sequence[Key] | None = None
        """For a run folder, the items that it selected."""
        self._run: _RecordedRun | None = None
        self._answers: dict[tuple[str, str], Sequence[Submission | Path]] = {}
        self.original: StoredRun | None = None
        """The run that it grades again, if the answers are a run's."""
        if (path / "run.json").exists():
            self._run = _RecordedRun(path, suites)
            self.items = self._run.items
            self.suites = {suite for suite, _ in self.items}
            self.notes, self.original = self._run.notes, self._run.stored
        else:
            self._read_answers(path, suites)
            self._epochs = max(map(len, self._answers.values()))
            if epochs > self._epochs:
                raise DataError(f"{path} has answers for {self._epochs} of the {epochs} epochs. {_NO_COPIES}")

    def _read_answers(self, path: Path, suites: Mapping[str, Suite]) -> None:
        tasks = {task.id.lower(): task for suite in suites.values() for task in suite.tasks()}
        whole = all(suites[name].origin() == "benchmark" for name in {task.suite for task in tasks.values()})
        owners = Counter(task.id.lower() for suite in suites.values() for task in suite.tasks())
        left_out = {name.lower() for suite in suites.values() for name in suite.left_out()}
        places: dict[str, str] = {}
        for where, name, answers in entries(path, suites, tasks):
            if places.setdefault(name := name.strip().lower(), where) != where:
                raise DataError(f"{where}: {name} already has an answer, at {places[name]}")
            if owners[name] > 1:
                raise DataError(f"{where}: more than one suite has a task {name}")
            if task := tasks.get(name):
                self._answers[task.suite, task.id] = answers
            elif whole and name not in left_out:  # Surplus answers are no mistake in a subset of the benchmark.
                raise DataError(f"{where}: there is no task {name}.{suggestion(name, list(tasks))}")
        self.suites = {suite for suite, _ in self._answers}
        surplus = {name: where for name, where in places.items() if name not in tasks}
        wanted = self.suites or suites
        unanswered = [name for name, task in tasks.items() if name not in places and task.suite in wanted]
        first = _check_surplus(surplus, unanswered, tasks)
        if not self._answers:
            raise DataError(f"{path} holds no answer for any task of this data. {first}".rstrip())
        self.notes = [f"{len(surplus)} answers are for tasks that this data lacks, as at {first}"] * bool(surplus)

    @property
    def digest(self) -> str:
        total = sha256(self._run.identity if self._run else b"")
        for key, answers in sorted(self._answers.items()):
            for answer in answers:
                total.update(_content(answer))
            total.update(ascii(key).encode())
        return total.hexdigest()[:12]

    def __call__(self, episode: Episode) -> None:
        if self._run:
            self._run.replay(episode)
            return
        _record_question(self._suites[episode.task.suite], episode)
        answers = self._answers.get((episode.task.suite, episode.task.id), ())
        if not answers and episode.epoch <= self._epochs:
            episode.fail(Status.NO_ANSWER, "the replayed answers have none for this task")
        if episode.epoch > len(answers):
            raise DataError(f"the replayed answers have none for epoch {episode.epoch} of this task. {_NO_COPIES}")
        answer = answers[episode.epoch - 1]
        if not isinstance(answer, Path):
            episode.submit(answer)
        elif answer.is_dir():
            submit_folder(episode, answer)
        else:
            episode.submit(Submission(answer.read_bytes()))


class _RecordedRun:
    """An earlier run's episodes, which end now as they did then."""

    def __init__(self, folder: Path, suites: Mapping[str, Suite]) -> None:
        run = self.stored = read_run(folder)
        known = {(task.suite, task.id) for suite in suites.values() for task in suite.tasks()}
        self.items = [(suite, item) for suite, item in run.info.items if (suite, split_item(item)[0]) in known]
        if not self.items:
            raise DataError(f"The run {folder} has no task of this data. Name its data with --dsbench-data.")
        self.identity = ascii((run.info.started, run.info.fingerprint, run.info.items)).encode()
        self.notes = []
        for name in dict.fromkeys(suite for suite, _ in self.items):
            now = suites[name].identity()
            if (then := run.info.fingerprint.get(f"{name}.data")) != now["data"]:
                self.notes.append(f"the replayed {name} answers were given on other data: {then}")
            if (then := run.info.fingerprint.get(f"{name}.edition")) != now.get("edition"):
                self.notes.append(f"the replayed {name} answers were given in another edition: {then or 'official'}")
        self._folder = folder
        self._results = {(result.suite, result.name): result for result in run.results}

    def replay(self, episode: Episode) -> None:
        key = episode.task.suite, item_name(episode.task.id, episode.epoch)
        attempt, result = read_attempt(self._folder, key, unmasked=True), self._results.get(key)
        try:
            self._end_as_before(episode, key, attempt, result)
        finally:  # Only now, or today's limits would be held against them.
            _repeat_figures(episode, attempt, result)

    @staticmethod
    def _end_as_before(episode: Episode, key: Key, attempt: Attempt | None, result: Result | None) -> None:
        for event in attempt.transcript if attempt else ():
            episode.record(**event)
        episode.details.update(attempt.details if attempt else {})
        if attempt and attempt.submission:
            episode.submit(attempt.submission)
            return
        error = result if result and result.reward is None else None
        ending = (attempt.verdict if attempt else None) or error
        if ending is None:
            raise DataError(f"the replayed run has no episode for this task in {task_folder(Path(), key)}")
        if ending.reward is not None:
            episode.fail(ending.status, ending.message)
        raise outage_of(ending.status, f"in the replayed run: {ending.message}")


def _repeat_figures(episode: Episode, attempt: Attempt | None, result: Result | None) -> None:
    """Give the episode its recorded tokens, cost, turns and times, and spend nothing."""
    if result:  # Its usage includes earlier tries.
        usage, turns, seconds, waited = result.usage, result.turns, result.agent_seconds, result.model_seconds
    elif attempt:
        usage, turns, seconds, waited = attempt.usage, attempt.turns, attempt.seconds, attempt.model_seconds
    else:
        return
    episode.usage, episode.turns = usage, turns
    episode.clock.stop_at(seconds)
    episode.model_clock.stop_at(waited)


def submit_folder(episode: Episode, folder: Path, reply: str = "") -> None:
    """Hand in a folder of this machine as the episode's ``output/``, within the same limits."""
    if not episode.sandbox.has_output:
        raise DataError(f"{folder} is a folder, but {episode.task.id} takes no output files")
    try:
        files, _ = read_outputs(str(folder.resolve()))
    except OSError as problem:
        if problem.errno:  # Not a limit, but this machine's trouble.
            raise DataError(f"{problem.filename} cannot be read: {problem.strerror}") from None
        episode.fail(Status.INVALID, f"{folder.name}/ cannot be handed in: {problem}")
    episode.submit(Submission(reply, is_reply=True, files=files))


def _content(answer: Submission | Path) -> bytes:
    if not isinstance(answer, Path):
        return ascii(answer).encode()
    return digest_of({"": answer}).encode() if answer.is_dir() else answer.read_bytes()


def _check_surplus(surplus: Mapping[str, str], unanswered: list[str], ids: Iterable[str]) -> str:
    """Refuses a mistyped id, whose task would score 0. One that differs only in its digits may be another set's."""
    shapes = {re.sub(r"\d", "0", name) for name in ids}
    complaints = []
    for name, where in islice(surplus.items(), _MOST_COMPARED):
        hint = suggestion(name, unanswered)
        complaints.append(f"{where}: there is no task {name}.{hint}")
        if hint and re.sub(r"\d", "0", name) not in shapes:
            raise DataError(f"{complaints[-1]} If not, delete that answer.")
    return complaints[0] if complaints else ""


def _record_question(suite: Suite, episode: Episode) -> None:
    """For the report."""
    try:
        if question := suite.question(episode.task):
            episode.record("prompt", text=question, images=[])
    except DataError as problem:  # A stored answer can often be graded all the same.
        episode.record("note", text=f"the prompt cannot be shown: {problem}")
