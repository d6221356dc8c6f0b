"""DS-1000's records: reading and checking them, and the packaged index of their ids."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from hashlib import file_digest, sha256
from pathlib import Path
from typing import Any

from pytest_dsbench.extend import DataError, Declarations, Layer, Task, check_keys, json_objects
from pytest_dsbench.suites.ds1000.declarations import inputs_in

SUITE = "ds1000"
INDEX: Mapping[str, Any] = json.loads(Path(__file__).with_name("index.json").read_text())
OFFICIAL_FOLDER = Path(__file__).parent
VERIFIED_FOLDER = OFFICIAL_FOLDER / "verified"
"""Each has its edition's ``locks``, ``audit.json`` and ``plots.csv``."""
PERTURBATIONS = {"O": "Origin", "S": "Surface", "M": "Semantic", "D": "Difficult-Rewrite"}
# These NumPy problems import torch or TensorFlow. Beside their own kind they find it loaded.
_RUN_BESIDE = {"numpy-377": "Pytorch", "numpy-378": "Pytorch", "numpy-379": "Tensorflow", "numpy-380": "Tensorflow"}
# By warm parent. The one that starts quickest comes last, as that is the batch which workers end up sharing.
# Some of its solutions import SciPy, whose parent is then still there.
_BATCHES = {"Matplotlib": 1, "Tensorflow": 2, "Pytorch": 3, "Scipy": 4, "Sklearn": 4}
_KEYS = ("prompt", "reference_code", "code_context", "metadata")
_METADATA_KEYS = ("problem_id", "library", "perturbation_type", "perturbation_origin_id", "packages", "tags", "inputs")
_METADATA_NOTES = ("library_problem_id", "test_case_cnt")
"""The benchmark's own records have these, and nothing reads them."""
_LIBRARY = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,39}")


@dataclass(frozen=True)
class Problem:
    task: Task
    prompt: str
    reference: str = field(repr=False)
    tests: str = field(repr=False)
    where: str = ""
    inputs: Mapping[str, Path] = field(default_factory=dict, hash=False)
    """Files and folders, by the name under which ``input/`` shows them to the solution and the tests."""
    environment: tuple[Layer, ...] = ()
    """The layers that it always runs on, if not the benchmark's base alone."""
    packages: tuple[str, ...] = ()
    """The requirements of an environment of its own."""
    is_folder: bool = False
    """Whether it is a task folder, whose solution is a whole module and not the rest of a program."""
    is_verified: bool = False
    """Whether it is the verified edition's, and so runs on that one's libraries."""
    ignored: frozenset[str] = frozenset()
    """The aspects of a result that its comparison overlooks, as ``inside/leniency.py`` names them."""
    recipe: Mapping[str, Any] = field(default_factory=dict, hash=False)
    """What a repair has changed of its recipe for the strict tests."""

    @cached_property
    def template(self) -> str:
        """The code around a solution, with ``[insert]`` in its place."""
        found = re.search(r"""^exec_context\s*=\s*r?("{3}|'{3})(.*?)\1""", self.tests, re.MULTILINE | re.DOTALL)
        return found[2] if found and "[insert]" in found[2] else "[insert]"


def task_id(library: str, number: int) -> str:
    return f"{library.lower()}-{number:03d}"


def number_of(task: Task) -> int:
    return int(task.id.rpartition("-")[2])


def indexed_tasks(edition: Path = OFFICIAL_FOLDER) -> list[Task]:
    """The benchmark's tasks, known without its data, with the marks of the edition that has this folder."""
    libraries = [name for name, count in INDEX["libraries"].items() for _ in range(count)]
    rows = zip(libraries, INDEX["perturbations"], map(int, INDEX["origins"].split()), strict=True)
    validation = set(map(int, INDEX["asta_validation"].split()))
    audited = json.loads((edition / "audit.json").read_text())
    marked = {mark: set(map(int, numbers.split())) for mark, numbers in audited.items()}
    tasks = []
    for number, (library, letter, origin) in enumerate(rows):
        task = _task(number, library, PERTURBATIONS[letter], origin)
        split = "validation" if number in validation else "test"
        marks = (*task.marks, f"asta_{split}", *(mark for mark in marked if number in marked[mark]))
        tasks.append(replace(task, tags={**task.tags, "asta_split": split}, marks=marks))
    return sorted(tasks, key=lambda task: list(INDEX["libraries"]).index(_main_library(task)))


def batch_of(task: Task) -> int:
    return _BATCHES.get(_main_library(task), max(_BATCHES.values()) + 1)


def read_problems(path: Path) -> dict[str, Problem]:
    problems: dict[str, Problem] = {}
    numbers: dict[str, str] = {}
    for where, record in json_objects(path):
        problem = _problem(where, record, path.parent)
        number = problem.task.id.rpartition("-")[2]
        if number in numbers:
            raise DataError(f"{where}: problem_id {int(number)} is already used at {numbers[number]}")
        numbers[number] = where
        problems[problem.task.id] = problem
    if not problems:
        raise DataError(f"{path} holds no problems")
    return problems


def digest(problems: Iterable[Problem]) -> str:
    """Of the content, whatever the file's order, encoding or compression."""
    parts = sorted((p.task.id, p.prompt, p.reference, p.tests, *_declared(p)) for p in problems)
    return sha256("\0".join(text for part in parts for text in part).encode(errors="replace")).hexdigest()


def whole_number(value: object) -> int | None:
    """Spreadsheets and data frames turn 7 into "7" or 7.0."""
    found = re.fullmatch(r"(\d{1,9})(\.0*)?", str(value).strip(), re.ASCII)
    return int(found[1]) if found else None


def _declared(problem: Problem) -> Iterator[str]:
    yield from (*problem.packages, *sorted(problem.task.keywords))
    for name, top in problem.inputs.items():
        for path in sorted(top.rglob("*")) if top.is_dir() else [top]:
            if path.is_file():
                try:
                    with path.open("rb") as file:
                        yield f"{Path(name, path.relative_to(top))} {file_digest(file, sha256).hexdigest()}"
                except OSError as error:
                    raise DataError(f"{path} cannot be read: {error.strerror}") from None


def _main_library(task: Task) -> str:
    return _RUN_BESIDE.get(task.id, task.tags.get("library", ""))


def _problem(where: str, record: Mapping[str, Any], folder: Path) -> Problem:
    for key in ("prompt", "reference_code", "code_context"):
        if not isinstance(record.get(key), str) or not record[key].strip():
            raise DataError(f"{where}: {key} is missing, empty or not text")
    metadata = record.get("metadata")
    if not isinstance(metadata, dict):
        raise DataError(f"{where}: metadata is missing; it needs problem_id and library")
    check_keys(where, record, _KEYS)
    check_keys(f"{where}: metadata", metadata, (*_METADATA_KEYS, *_METADATA_NOTES))
    number, library = whole_number(metadata.get("problem_id")), metadata.get("library")
    if number is None:
        raise DataError(f"{where}: metadata.problem_id must be a whole number, 0 or more")
    if not isinstance(library, str) or not _LIBRARY.fullmatch(library := library.strip()):
        raise DataError(f"{where}: metadata.library must be one word, such as Pandas")
    if not re.search(r"^def test_execution\(", record["code_context"], re.MULTILINE):
        raise DataError(f"{where}: code_context does not define test_execution(solution)")
    perturbation = str(metadata.get("perturbation_type") or "Origin").strip().title()
    origin = whole_number(metadata.get("perturbation_origin_id"))
    task = _task(number, library.capitalize(), perturbation, origin)
    try:
        declared = Declarations.parse({key: metadata.get(key) for key in ("packages", "tags")})
        task, packages = declared.tagged(task), declared.packages
        inputs = _inputs(metadata.get("inputs"), folder)
    except ValueError as problem:
        raise DataError(f"{where}: {problem}") from None
    texts = record["prompt"], record["reference_code"], record["code_context"]
    return Problem(task, *texts, where, inputs, packages=packages)


def _inputs(names: object, folder: Path) -> Mapping[str, Path]:
    if not names:
        return {}
    shared = inputs_in(folder / "input", folder)
    wanted = sorted(map(str, names if isinstance(names, list) else [names]))
    if missing := [name for name in wanted if name not in shared]:
        raise ValueError(f"metadata.inputs names {missing[0]}, which is not in {folder / 'input'}")
    return {name: shared[name] for name in wanted}


def _task(number: int, library: str, perturbation: str, origin: int | None) -> Task:
    name = task_id(library, number)
    marks = (perturbation.lower().replace("-", "_"),) if perturbation in PERTURBATIONS.values() else ()
    group = name if origin is None else f"{library.lower()}/{origin}"
    return Task(SUITE, name, {"library": library, "perturbation": perturbation}, marks, group)
