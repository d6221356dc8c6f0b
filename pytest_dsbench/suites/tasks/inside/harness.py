"""Runs a task's ``grade.py``, and leaves what came of it in a file for the host.

The host calls ``start`` in a notebook's cell. If the report is a question for the judge, ``grade.py`` waits, and the
host goes on with ``resume``.
"""

import inspect
import json
import math
import os
import queue
import re
import sys
import threading
import traceback
from collections.abc import Callable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

PARAMETERS = ("answer", "output", "input", "private", "judge")
MOST_PARTS = 50
SOURCE, ANSWER, REPORT = ".grade.py", ".answer.txt", ".report.json"
_PARSE_ERRORS = {
    *("JSONDecodeError", "UnicodeDecodeError", "ParserError", "EmptyDataError", "ParseError", "BadZipFile"),
    *("UnidentifiedImageError", "InvalidFileException", "RecalcError"),
}


class Mistake(Exception):
    """A fault of ``grade.py`` that no submission can be blamed for."""


class Grading:
    def __init__(self, mounts: str, script: str) -> None:
        """The working folder is made to look like the task's own, with ``output/`` added."""
        self._home = Path.cwd()
        self._folder = self._home / "task"
        self._script = self._folder / script
        self._reports: queue.SimpleQueue[dict[str, Any]] = queue.SimpleQueue()
        self._decisions: queue.SimpleQueue[bool] = queue.SimpleQueue()
        self._asking = threading.Lock()
        self._last_opened = ""
        self._folder.mkdir(exist_ok=True)
        for entry in Path(mounts).iterdir():
            (self._folder / entry.name).symlink_to(entry)
        for name in ("input", "private", "output"):
            (self._folder / name).mkdir(exist_ok=True)
        os.chdir(self._folder)
        sys.path += [str(self._folder), str(self._folder / "private")]
        sys.addaudithook(self._note_opening)

    def start(self) -> None:
        try:
            function, arguments = self._load()
        except BaseException as error:
            self._reports.put({"crash": self._crash(error) | {"blame": "grader"}})
        else:
            if "judge" in arguments:
                threading.Thread(target=self._call, args=(function, arguments), daemon=True).start()
            else:
                self._call(function, arguments)
        self._report()

    def resume(self, decision: bool) -> None:
        self._decisions.put(decision)
        self._report()

    def _report(self) -> None:
        (self._home / REPORT).write_text(json.dumps(self._reports.get()))

    def _load(self) -> tuple[Callable[..., object], dict[str, object]]:
        module = sys.modules["grade"] = ModuleType("grade")
        module.__file__ = str(self._script)
        exec(compile((self._home / SOURCE).read_bytes(), self._script, "exec"), vars(module))
        offered: dict[str, object] = {name: self._folder / name for name in ("input", "private", "output")}
        offered |= {"answer": (self._home / ANSWER).read_bytes().decode(), "judge": self._judge}
        parameters = inspect.signature(module.grade).parameters
        if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
            return module.grade, offered
        return module.grade, {name: value for name, value in offered.items() if name in parameters}

    def _call(self, function: Callable[..., object], arguments: Mapping[str, object]) -> None:
        try:
            self._reports.put({"marks": _marks(function(**arguments))})
        except BaseException as error:
            self._reports.put({"crash": self._crash(error)})

    def _judge(self, criterion: str, *evidence: object) -> bool:
        """Whether the run's judge finds the criterion met by these texts and paths, or by the whole submission."""
        if not isinstance(criterion, str) or not criterion.strip():
            raise Mistake("judge takes a criterion as text, and then any texts and paths")
        texts = [str(item) for item in evidence if not isinstance(item, Path)]
        files = {}
        for top in (item.absolute() for item in evidence if isinstance(item, Path)):
            top.stat()
            for place, _, names in os.walk(top, followlinks=True) if top.is_dir() else [(top.parent, [], [top.name])]:
                for path in (Path(str(place), name) for name in sorted(names)):
                    files[str(path).removeprefix(f"{self._folder}/")] = str(path)
        with self._asking:
            self._reports.put({"criterion": criterion, "texts": texts, "files": files, "is_whole": not evidence})
            return self._decisions.get()

    def _note_opening(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and isinstance(arguments[0], str | os.PathLike):
            path = os.path.abspath(os.fsdecode(arguments[0]))
            if path.startswith(f"{self._folder}/"):
                self._last_opened = path

    def _crash(self, error: BaseException) -> dict[str, Any]:
        last_opened = self._last_opened  # Printing the traceback opens grade.py.
        traceback.print_exception(error)
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if frame.filename == str(self._script)]
        cause = str(error) if isinstance(error, Mistake) else f"{type(error).__name__}: {error}"
        report: dict[str, Any] = {
            "cause": cause.replace(f"{self._folder}/", "")[:1000],
            "line": own[-1].lineno if own else None,
        }
        output = f"{self._folder}/output/"
        is_own = bool(own) and own[-1] is frames[-1]
        # Unpickling an output imports what that names.
        reads_output = is_own and last_opened.startswith(output) and "import" not in (own[-1].line or "")
        lacks_module = isinstance(error, ImportError) and not reads_output
        missing = _missing_path(error)
        if isinstance(error, Mistake) or (is_own and (type(error) is NameError or lacks_module)):
            report["blame"] = "grader"
        elif missing.startswith(output):
            report["missing"] = os.path.basename(missing)
        elif missing.startswith(f"{self._folder}/"):
            report["blame"] = "files"
        elif (is_own and isinstance(error, AssertionError)) or (
            type(error).__name__ in _PARSE_ERRORS and last_opened.startswith(output)
        ):
            report["blame"] = "submission"
        return report


def _missing_path(error: BaseException) -> str:
    """NumPy and PyArrow give it only in their messages."""
    if not isinstance(error, FileNotFoundError):
        return ""
    in_message = re.search(r"""[^\s'"]*/[^\s'"]+""", str(error))
    path = error.filename or (in_message and in_message[0])
    return os.path.abspath(str(path)) if path else ""


def _marks(returned: object) -> dict[str, Any]:
    """The reward, the parts and the message in what ``grade`` returned."""
    message: object = ""
    if isinstance(returned, tuple) and len(returned) == 2 and isinstance(returned[1], str):
        returned, message = returned
    if not isinstance(returned, Mapping):
        return {"reward": _reward("a reward", returned), "parts": {}, "message": str(message)}
    given = dict(returned)
    message, total = given.pop("message", message), given.pop("reward", None)
    if isinstance(given.get("parts"), Mapping) and len(given) == 1:
        given = dict(given["parts"])
    if len(given) > MOST_PARTS:
        raise Mistake(f"grade returned more than the limit of {MOST_PARTS} parts")
    parts = {"_".join(str(name).split())[:60]: _reward(f"the part {name}", value) for name, value in given.items()}
    if len(parts) < len(given):
        raise Mistake("grade returned parts whose names differ only in spaces, or after 60 characters")
    if total is None and not parts:
        raise ValueError("grade returned neither a reward nor a part")
    reward = math.fsum(parts.values()) / len(parts) if total is None else _reward("a reward", total)
    return {"reward": reward, "parts": parts, "message": str(message or "")[:4000]}


def _reward(what: str, value: Any) -> float:
    """A poor submission can lead to ``None``, "", NaN or a negative number, but only a good one to more than 1."""
    complaint = f"grade returned {value!r:.60} as {what}, and not a bool or a number from 0 to 1"
    if value is None or (isinstance(value, str | list) and not value):
        raise ValueError(complaint)
    if isinstance(value, str) or not hasattr(value, "__float__"):
        raise Mistake(complaint)
    number = round(float(value), 12)
    if 1 < number < math.inf:
        raise Mistake(complaint)
    if not 0 <= number <= 1:
        raise ValueError(complaint)
    return number
