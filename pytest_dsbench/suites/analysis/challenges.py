"""Challenges and their questions: read from a data folder, or listed from the packaged index."""

import json
import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from hashlib import sha256
from pathlib import Path
from typing import Any

from pytest_dsbench.extend import DataError, Task, check_keys, json_objects, read_text
from pytest_dsbench.suites.analysis.errata import BROKEN, restored

SUITE = "analysis"
FOLDER = "data_analysis"
INDEX: dict[str, Any] = json.loads((Path(__file__).parent / "index.json").read_text())
"""Ids, tags and digests of the benchmark. ``tools/make_index_analysis.py`` writes it."""
MAX_TEXT_CHARACTERS = 200_000
_KEYS = ("id", "name", "questions", "answers", "files", "year", "url", "txt")
"""Of ``data.json``. The last two are notes that the benchmark's own has."""


@dataclass(frozen=True)
class Challenge:
    id: str
    """The name of its folder."""
    title: str
    year: str
    folder: Path
    files: tuple[str, ...] | None = None
    """The data files that it must have, if its entry in ``data.json`` names them."""

    @property
    def label(self) -> str:
        return f"c{int(self.id):02d}"

    @property
    def indexed(self) -> Mapping[str, Any] | None:
        """Its entry in the index, unless it is a user's own challenge."""
        entry = INDEX["challenges"].get(f"{int(self.id):08d}")
        return entry if entry and entry["title"] == self.title else None

    def introduction(self) -> str:
        path = self.folder / "introduction.txt"
        return _text(path) if self.indexed or path.exists() else ""


@dataclass(frozen=True)
class Question:
    challenge: Challenge
    name: str
    """The stem of its file, such as ``question6``."""
    gold: str = field(repr=False)
    """The gold answer as text. A dictionary is JSON."""

    @property
    def number(self) -> int:
        return int(re.sub(r"\D", "", self.name))

    @property
    def id(self) -> str:
        return f"{self.challenge.label}-q{self.number:02d}"

    @property
    def kind(self) -> str:
        return "choice" if re.fullmatch("[A-Za-z]", self.gold) else "free"

    @property
    def broken(self) -> str | None:
        return BROKEN.get(self.id) if self.challenge.indexed else None

    @property
    def task(self) -> Task:
        return _task(self.challenge, self.id, self.kind, self.broken)

    def text(self) -> str:
        return restored(self.id, self.stored_text())

    def stored_text(self) -> str:
        path = self.challenge.folder / f"{self.name}.txt"
        if not (text := _text(path)):
            raise DataError(f"{path} is empty")
        return text


def indexed_tasks() -> list[Task]:
    tasks = []
    for name, entry in INDEX["challenges"].items():
        challenge = Challenge(name, entry["title"], entry["year"], Path())
        for number in entry["questions"]:
            task_id = f"{challenge.label}-q{number:02d}"
            kind = "free" if number in entry["free"] else "choice"
            tasks.append(_task(challenge, task_id, kind, BROKEN.get(task_id)))
    return tasks


def read_questions(folder: Path) -> dict[str, Question]:
    """By id, from ``data.json``. The texts are read when they are needed."""
    questions: dict[str, Question] = {}
    places: dict[str, str] = {}
    for where, raw in json_objects(folder / "data.json"):
        record = {key.strip().lower(): value for key, value in raw.items()}
        check_keys(where, record, _KEYS)
        challenge = _challenge(where, record, folder / "data")
        if challenge.label in places:
            raise DataError(f"{where}: challenge {challenge.id} is already listed, at {places[challenge.label]}")
        places[challenge.label] = where
        names, answers = record.get("questions"), record.get("answers")
        if not isinstance(names, list) or not isinstance(answers, list):
            raise DataError(f'{where}: "questions" and "answers" must both be lists')
        if len(names) != len(answers):
            raise DataError(f"{where}: there are {len(names)} questions but {len(answers)} answers")
        for name, answer in zip(names, answers, strict=True):
            if not (found := re.fullmatch(r"(question[0-9]{1,6})(\.txt)?", str(name).strip(), re.IGNORECASE)):
                raise DataError(f"{where}: {name!r} is not a question's name; use question1, question2 and so on")
            question = Question(challenge, found[1].lower(), _gold(f"{where}: the answer to {name}", answer))
            if questions.setdefault(question.id, question) is not question:
                raise DataError(f"{where}: {name} is listed twice")
    if not questions:
        raise DataError(f"{folder / 'data.json'} lists no question")
    return questions


def answers_digest(questions: Iterable[Question]) -> str:
    return sha256(ascii(sorted((question.id, question.gold) for question in questions)).encode()).hexdigest()


def text_digests(questions: Iterable[Question]) -> dict[str, str]:
    """By challenge, for those whose texts are all there. Spacing and line ends do not count."""
    by_challenge: dict[Challenge, list[Question]] = {}
    for question in questions:
        by_challenge.setdefault(question.challenge, []).append(question)
    digests = {}
    for challenge, own in by_challenge.items():
        try:
            texts = [challenge.introduction(), *(q.stored_text() for q in sorted(own, key=lambda q: q.number))]
        except DataError:
            continue
        digests[challenge.label] = sha256(ascii(["".join(text.split()) for text in texts]).encode()).hexdigest()[:16]
    return digests


def _task(challenge: Challenge, task_id: str, kind: str, broken: str | None) -> Task:
    tags = {"challenge": challenge.label, "title": challenge.title, "year": challenge.year, "kind": kind}
    tags["known_broken"] = broken or ""
    marks = ("multiple_choice" if kind == "choice" else "free_field", *(["known_broken"] if broken else []))
    return Task(SUITE, task_id, {key: value for key, value in tags.items() if value}, marks, challenge.label)


def _challenge(where: str, record: Mapping[str, Any], root: Path) -> Challenge:
    name = str(record.get("id", "")).strip()
    if not re.fullmatch("[0-9]{1,12}", name):
        raise DataError(f'{where}: "id" must be the digits that name the challenge\'s folder, such as "00000101"')
    if not (root / name).is_dir():
        name = f"{int(name):08d}"
    files = record.get("files")
    if files is not None and not (isinstance(files, list) and all(isinstance(file, str) for file in files)):
        raise DataError(f'{where}: "files" must be a list of file names')
    title, year = (str(record.get(key) or "").strip() for key in ("name", "year"))
    return Challenge(name, title, year, root / name, None if files is None else tuple(files))


def _gold(what: str, answer: object) -> str:
    if isinstance(answer, dict) and answer:
        return json.dumps({key: _field(what, value) for key, value in answer.items()}, ensure_ascii=False)
    if isinstance(answer, float) and math.isfinite(answer):
        return f"{Decimal(repr(answer)):f}"
    return str(_field(what, answer))


def _field(what: str, value: object) -> str | int | float:
    if isinstance(value, str) and value.strip():
        return value.strip()
    if isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)):
        return value
    raise DataError(f"{what} must be text, a number or a flat dictionary of these, not {json.dumps(value)[:60]}")


def _text(path: Path) -> str:
    if not path.exists():
        others = path.parent.iterdir() if path.parent.is_dir() else ()
        path = next((other for other in others if other.name.lower() == path.name), path)
    if not path.is_file():
        raise DataError(f"{path} is missing")
    text = read_text(path).strip()
    if len(text) > MAX_TEXT_CHARACTERS:
        raise DataError(f"{path} is longer than the limit of {MAX_TEXT_CHARACTERS:,} characters")
    return text
