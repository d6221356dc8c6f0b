"""The analysis suite: lists DSBench's questions, briefs an agent on one, and grades its answer."""

import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, lru_cache
from hashlib import sha256
from pathlib import Path
from typing import ClassVar, Literal

from pytest_dsbench.core.errors import DataError, SandboxError
from pytest_dsbench.core.records import Brief, EpisodeLimits, Metric, Progress, Result, Submission, Task, Tool, Verdict
from pytest_dsbench.core.sandbox import Layer, Sandbox, SandboxSpec
from pytest_dsbench.core.suite import Context, Suite
from pytest_dsbench.core.tools import tool
from pytest_dsbench.sandbox.tools import bash_tool
from pytest_dsbench.store.data import data_folder
from pytest_dsbench.suites.analysis import challenges, grading, source
from pytest_dsbench.suites.analysis.challenges import INDEX, Challenge, Question
from pytest_dsbench.suites.analysis.inputs import given_files, kind_of, require_files
from pytest_dsbench.suites.analysis.materials import Materials, read_materials
from pytest_dsbench.suites.analysis.prompt import PROMPT_VERSION, Prompt, instructions
from pytest_dsbench.util.clock import queueing

LAYER = Layer("analysis-base", (Path(__file__).parent / "locks" / "base.txt").read_text())

_ANSWER = tool(
    "answer",
    "Hand in your final answer. This ends the episode, and you will not see the outcome.",
    lambda answer: Submission(answer),
    final=True,
    answer=("string", "The option's letter, or the value that is asked for. No working."),
)
_SANDBOX = (
    "The data files are in input/, read-only. `python` has pandas, numpy, scipy, numpy-financial, openpyxl, "
    "python-calamine, pyxlsb and pillow."
)
_RECALC = (
    "openpyxl does not calculate: after you save a changed copy, run `python -m recalc copy.xlsx` (or "
    "`from recalc import recalc; recalc(path)`), then read the results with data_only=True."
)
_TOOLS = Path(__file__).parent / "inside"
_CHALLENGES_IN_MEMORY = 40


class Analysis(Suite):
    name: ClassVar[str] = challenges.SUITE
    title: ClassVar[str] = "DSBenchAnalysis"
    folder: ClassVar[str] = challenges.FOLDER
    order: ClassVar[int] = 2
    limits: ClassVar[EpisodeLimits] = EpisodeLimits(turns=30, tokens=2_000_000, seconds=1800, tool_output=16_000)
    markers: ClassVar[Mapping[str, str]] = {
        "multiple_choice": "DSBench questions whose answer is an option's letter",
        "free_field": "DSBench questions without options",
        "known_broken": "DSBench questions that cannot be answered as published",
    }
    breakdowns: ClassVar[Sequence[str]] = ("kind", "challenge")
    published: ClassVar[Mapping[str, float]] = {
        "gpt-4o-2024-05-13 with AutoGen": 0.3412,
        "gemini-1.5-pro-exp-0801": 0.3155,
        "gpt-4o-2024-05-13": 0.2811,
        "gpt-4-turbo-2024-04-09": 0.2597,
        "gpt-3.5-turbo-0125": 0.2039,
    }
    uses_judge: ClassVar[bool] = True
    layers: ClassVar[Sequence[Layer]] = (LAYER,)

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._mode = context.settings.workbooks
        self._needs_sandbox = self._mode != "text"
        data = data_folder(context.settings)
        self._kind, self._folder = data.kind, data.root / challenges.FOLDER
        self._reading: dict[Challenge, threading.Lock] = {}
        self._materials = lru_cache(_CHALLENGES_IN_MEMORY)(self._read_materials)

    def tasks(self) -> Sequence[Task]:
        if self._kind == "cache":
            return challenges.indexed_tasks()
        return [question.task for question in self._questions.values()]

    def origin(self) -> Literal["benchmark", "starter", "custom"]:
        if self._kind != "folder":
            return "benchmark" if self._kind == "cache" else "starter"
        answers, texts = self._digests
        known = {entry["texts"] for entry in INDEX["challenges"].values()}
        return "benchmark" if answers == INDEX["digest"] and known.issuperset(texts.values()) else "custom"

    def identity(self) -> Mapping[str, str]:
        judge = self.context.judge
        if self.origin() == "benchmark":
            data = f"{source.REPOSITORY}@{source.REVISION[:8]}"
        else:
            data = f"{self.origin()}@{sha256(ascii(self._digests).encode()).hexdigest()[:12]}"
        return {
            "data": data,
            "workbooks": self.context.settings.workbooks,
            "prompt": f"v{PROMPT_VERSION}",
            **({"environment": f"python3.11-{LAYER.key.rpartition('-')[2]}"} if self._needs_sandbox else {}),
            "grader": f"v{grading.GRADER_VERSION} " + (f"judge={judge.identity}" if judge else "rules"),
        }

    def prepare(self, tasks: Sequence[Task], progress: Progress, *, inputs: bool) -> None:
        if self._kind == "cache":
            source.fetch(self._folder, progress)
        if inputs and self._needs_sandbox:
            self.context.backend().prepare(self.layers, progress)

    def prefetch(self, tasks: Sequence[Task], progress: Progress) -> Sequence[str]:
        try:
            self.context.backend().prepare(self.layers, progress)
        except SandboxError as problem:
            progress(f"--dsbench-workbooks=files will not work here; the default needs no sandbox. {problem}")
        gaps = []
        for question in map(self._question, tasks):
            try:
                require_files(question.challenge, f"{question.challenge.introduction()}\n{question.text()}")
            except DataError as problem:
                gaps.append(str(problem))
        return list(dict.fromkeys(gaps))

    def workspace(self, task: Task) -> SandboxSpec:
        if not self._needs_sandbox:
            return SandboxSpec()
        files: list[Path] = []
        if self._folder.exists():
            with suppress(DataError):
                files = given_files(self._question(task).challenge)
        # File by file: their folder also holds what is withheld.
        inputs = {path.name: path for path in files} | {".tools": _TOOLS}
        return SandboxSpec(layers=(LAYER,), inputs=inputs, env={"BASH_ENV": "$INPUT/.tools/bash_env.sh"})

    def needs_tools(self) -> bool:
        return self._mode == "files"

    def brief(self, task: Task, sandbox: Sandbox) -> Brief:
        question = self._question(task)
        challenge, text = question.challenge, question.text()
        introduction = challenge.introduction()
        files = tuple(require_files(challenge, f"{introduction}\n{text}"))
        # Also when they are given as files: a corrupt workbook must be an error, not a wrong answer.
        with queueing(), self._reading.setdefault(challenge, threading.Lock()):
            materials, longest = self._materials(challenge, files)

        def brief(prompt: Prompt, tools: Sequence[Tool], mode: str) -> Brief:
            facts = materials.details | ({"workbooks": mode} if self._mode == "auto" else {})
            system = instructions(files=mode == "files")
            return Brief(
                prompt.fit(),
                tools,
                materials.images,
                system,
                prompt.fit,
                lambda limit: facts | (prompt.losses() if limit is None else prompt.losses(limit)),
                question=f"# Question\n{text}",
            )

        has_workbook = any(kind_of(path) == "workbook" for path in files)
        listing = _listing("Files", [f"input/{path.name}" for path in files] + [_RECALC] * has_workbook)
        as_files = Prompt({}, listing, introduction, text, longest)
        with_bash = brief(as_files, [bash_tool(sandbox, _SANDBOX), _ANSWER], "files")
        listing = _listing("Images", [image.name for image in materials.images])
        as_text = Prompt(materials.books, listing, introduction, text, longest)
        if self._mode == "files":
            return with_bash
        with_text = brief(as_text, [_ANSWER], "text")
        if self._mode == "text" or not materials.books:
            return with_text
        if as_text.losses():  # Only for a model that cannot use tools is shortened text better than files.
            direct = {"direct": with_text.instructions["direct"]}
            return replace(with_bash, fallback=replace(with_text, instructions=direct))
        return replace(with_text, fallback=with_bash)

    def question(self, task: Task) -> str:
        """The prompt without its data."""
        question = self._question(task)
        return Prompt({}, "", question.challenge.introduction(), question.text(), 0).fit()

    def reference(self, task: Task) -> Submission:
        return Submission(self._question(task).gold)

    def grade(self, task: Task, submission: Submission) -> Verdict:
        content = submission.content
        answer = content if isinstance(content, str) else content.decode(errors="replace")
        question = self._question(task)
        verdict = grading.grade(question, answer, self.context.judge)
        return replace(verdict, log=f"--- gold answer\n{question.gold}\n{verdict.log}")

    def close(self) -> None:
        self._materials.cache_clear()

    @classmethod
    def write_example(cls, folder: Path, name: str | None) -> Path:
        from pytest_dsbench.suites.analysis.example import write_example

        return write_example(folder, name)

    @staticmethod
    def metrics(results: Sequence[Result]) -> Sequence[Metric]:
        return list(grading.figures(results))

    @cached_property
    def _questions(self) -> dict[str, Question]:
        return challenges.read_questions(self._folder) if self._folder.exists() else {}

    @cached_property
    def _digests(self) -> tuple[str, dict[str, str]]:
        """Workbooks are not in them, so that a run can be resumed once a missing or corrupt one is fixed."""
        questions = self._questions.values()
        return challenges.answers_digest(questions), challenges.text_digests(questions)

    def _question(self, task: Task) -> Question:
        if task.id not in self._questions:
            raise DataError(f"{self._folder} has no question {task.id}")
        return self._questions[task.id]

    def _read_materials(self, challenge: Challenge, files: tuple[Path, ...]) -> tuple[Materials, int]:
        """With the length of the challenge's longest question."""
        texts = []
        for question in self._questions.values():
            if question.challenge == challenge:
                with suppress(DataError):
                    texts.append(question.text())
        materials = read_materials(files, "\n".join([challenge.introduction(), *texts]))
        return materials, max(map(len, texts), default=0)


def _listing(title: str, names: Sequence[str]) -> str:
    return "\n".join([f"# {title}", *names]) if names else ""
