"""A reward function for trainers, which grades in this process or on ``dsbench serve``."""

import logging
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, Literal, Self, TypeVar

from pytest_dsbench.core.episode import MAX_ANSWER_CHARACTERS
from pytest_dsbench.core.errors import Outage, SettingsError
from pytest_dsbench.core.records import Task
from pytest_dsbench.core.settings import Settings
from pytest_dsbench.engine.answers import TaskNames, full_name, prompt_of, rewards_of
from pytest_dsbench.engine.client import Client
from pytest_dsbench.engine.engine import Engine
from pytest_dsbench.engine.run import Run
from pytest_dsbench.util.text import one_line
from pytest_dsbench.util.threads import side_by_side

Json = dict[str, Any]
Answer = tuple[str, str]
"""A task's id, and the text of a completion."""
_Item = TypeVar("_Item")

_PAUSES = (0.5, 5.0)
"""Seconds before each further try at what an outage left ungraded."""
_IN_FLIGHT = 64
_ANSWERS_A_REQUEST = 8
"""Few, so that a load balancer has many requests to spread."""
_log = logging.getLogger(__name__)


class RewardFunction:
    """Gives a reward from 0 to 1 for each completion, in the shape that TRL's ``GRPOTrainer`` calls.

    What an outage leaves ungraded is tried twice more, and is never given a reward.

    Args:
        grader: A ``Bench``, or the URL of ``dsbench serve`` or of a load balancer in front of several. The default
            grades in this process, with the default settings.
        tests: ``strict`` or ``official``. The default is strict, unless the ``Bench`` or the server was given the
            other. One that was given the other than this is refused.
        token: The server's token. The default is ``DSBENCH_TOKEN``.
        on_outage: ``raise`` raises ``Outage``. ``skip`` gives ``None`` for each of the call's completions of that
            task, so that none of them is favoured even where a trainer adds ``None`` up as 0.

    Example:
        >>> with Bench(data="starter") as bench:
        ...     reward = RewardFunction(bench)
        ...     reward(completions=["The answer is C", "The answer is A"], task=["c90-q01", "c90-q01"])
        [1.0, 0.0]
    """

    def __init__(
        self,
        grader: Engine | str | None = None,
        *,
        tests: str | None = None,
        token: str | None = None,
        on_outage: Literal["raise", "skip"] = "raise",
    ) -> None:
        self._raises = raises_on_outage(on_outage)
        tests = tests and Settings.parse({"tests": tests}).tests
        self.__name__ = "dsbench"  # TRL names its metrics by it.
        self._own = Engine() if grader is None else None
        engine = self._own or grader
        if isinstance(engine, Engine):
            self._grader: _Local | _Remote = _Local(engine.for_training(tests))
        else:
            self._grader = _Remote(Client(str(grader), token), tests)

    def prompts(self, tasks: Iterable[Task | str]) -> list[Json]:
        """Rows for ``datasets.Dataset.from_list``: ``prompt`` has chat messages, and ``task`` the task's name.

        Args:
            tasks: Tasks that one completion can answer, or their ids.
        """
        return self._grader.prompts([full_name(task) if isinstance(task, Task) else task for task in tasks])

    def __call__(
        self,
        prompts: object = None,
        completions: Sequence[str | Sequence[Mapping[str, Any]]] = (),
        *,
        task: Sequence[str] | None = None,
        log_metric: Callable[[str, float], object] | None = None,
        **columns: object,
    ) -> list[float | None]:
        """Grade a batch.

        Args:
            prompts: Not used.
            completions: Texts, or lists of chat messages, of which the assistant's last is the answer.
            task: The id of each completion's task. A trainer passes the dataset's column of this name.
            log_metric: Is told the share of completions that an outage left ungraded.
            columns: Not used.
        """
        if task is None or isinstance(task, str) or len(task) != len(completions):
            raise SettingsError("Give a task id for each completion, in the column task. prompts() makes such rows.")
        answers = list(zip(task, map(_text_of, completions), strict=True))
        grades = self._grader.grade(answers)
        for pause in _PAUSES:
            if missing := [index for index, grade in enumerate(grades) if grade["reward"] is None]:
                time.sleep(pause)
                for index, grade in zip(missing, self._grader.grade([answers[i] for i in missing]), strict=True):
                    grades[index] = grade
        lost = [(name, grade["status"]) for name, grade in zip(task, grades, strict=True) if grade["reward"] is None]
        if log_metric and grades:
            log_metric("dsbench/outages", len(lost) / len(grades))
        if lost:
            message = f"{len(lost)} of {len(grades)} completions could not be graded, first {': '.join(lost[0])}"
            if self._raises:
                raise Outage(message)
            _log.warning("%s. Their tasks are skipped.", message)
        skipped = dict(lost)
        return [None if name in skipped else grade["reward"] for name, grade in zip(task, grades, strict=True)]

    def close(self) -> None:
        """End the graders that it started itself. They also end with the process."""
        if self._own:
            self._own.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


class _Local:
    def __init__(self, engine: Engine) -> None:
        self._engine, self._run = engine, Run(engine)
        self._tasks = TaskNames(Engine.tasks(engine), engine)

    def prompts(self, names: Sequence[str]) -> list[Json]:
        tasks = [self._tasks.find(name) for name in names]
        return [prompt_of(self._engine, task) for task in tasks]

    def grade(self, answers: Sequence[Answer]) -> list[Json]:
        return rewards_of(self._run, [(self._tasks.find(name), text) for name, text in answers])


class _Remote:
    def __init__(self, client: Client, tests: str | None) -> None:
        self._client, self._tests = client, tests

    def prompts(self, names: Sequence[str]) -> list[Json]:
        return [row for part in _parts(names, 256) for row in self._post("prompts", {"tasks": part}, len(part))]

    def grade(self, answers: Sequence[Answer]) -> list[Json]:
        requests = [partial(self._grade_part, part) for part in _parts(answers, _ANSWERS_A_REQUEST)]
        return [grade for grades in side_by_side(requests, _IN_FLIGHT) for grade in grades]

    def _grade_part(self, part: Sequence[Answer]) -> list[Json]:
        # One character past the limit is as invalid as more, and fits in a request.
        answers = [{"task": name, "answer": text[: MAX_ANSWER_CHARACTERS + 1]} for name, text in part]
        try:
            return self._post("rewards", {"answers": answers, "tests": self._tests}, len(part))
        except SettingsError:
            raise
        except Outage as outage:
            return [{"reward": None, "status": str(outage)}] * len(part)

    def _post(self, route: str, body: Json, count: int) -> list[Json]:
        rows = self._client.post(route, body, route)
        if not isinstance(rows, list) or len(rows) != count:
            raise Outage(f"{self._client.url}/{route}: the reply does not have the {count} rows that were asked for")
        return rows


def raises_on_outage(on_outage: str) -> bool:
    if on_outage not in ("raise", "skip"):
        raise SettingsError(f"on_outage={on_outage!r} is not valid: choose from raise, skip.")
    return on_outage == "raise"


def _parts(items: Sequence[_Item], size: int) -> list[Sequence[_Item]]:
    return [items[start : start + size] for start in range(0, len(items), size)]


def _text_of(completion: object) -> str:
    if isinstance(completion, str):
        return completion
    if not (isinstance(completion, Sequence) and all(isinstance(message, Mapping) for message in completion)):
        raise TypeError(f"a completion is text or a list of chat messages, not {one_line(repr(completion), 80)}")
    replies: list[Any] = [message.get("content") or "" for message in completion if message.get("role") == "assistant"]
    content = replies[-1] if replies else ""
    if isinstance(content, str):
        return content
    return "".join(part["text"] for part in content if part.get("type") == "text")
