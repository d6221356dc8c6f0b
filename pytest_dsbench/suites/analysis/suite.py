"""The analysis suite: lists DSBench's questions, briefs an agent on one, and grades its answer."""

import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, lru_cache
from hashlib import sha256
from pathlib import Path
from typing import ClassVar, Literal, NoReturn

from pytest_dsbench.extend import (
    AUTO,
    Brief,
    Context,
    DataError,
    EpisodeLimits,
    Layer,
    Metric,
    Outage,
    Progress,
    Result,
    Sandbox,
    SandboxError,
    SandboxSpec,
    Status,
    Submission,
    Suite,
    Task,
    Tool,
    Verdict,
    bash_tool,
    data_folder,
    digest_of,
    files_in,
    queueing,
    recalc,
    tool,
)
from pytest_dsbench.suites.analysis import challenges, grading, source
from pytest_dsbench.suites.analysis.challenges import INDEX, Challenge, Question
from pytest_dsbench.suites.analysis.errata import VERIFIED_EDITION
from pytest_dsbench.suites.analysis.inputs import given_files, kind_of, require_files
from pytest_dsbench.suites.analysis.materials import Materials, read_materials
from pytest_dsbench.suites.analysis.prompt import PROMPT_VERSION, Prompt, instructions

LAYER = Layer("analysis-base", (Path(__file__).parent / "locks" / "base.txt").read_text())
PARQUET = Layer("analysis-parquet", (Path(__file__).parent / "locks" / "parquet.txt").read_text())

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
_ARROW_ENDINGS = (".parquet", ".pq", ".feather", ".arrow", ".orc")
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
    layers: ClassVar[Sequence[Layer]] = (LAYER, PARQUET)

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._mode = context.settings.workbooks
        self._build_problem = ""
        self._fetch_notes: list[str] = []
        data = data_folder(context.settings)
        self._kind, self._folder = data.kind, data.root / challenges.FOLDER
        self._reading: dict[Challenge, threading.Lock] = {}
        self._materials = lru_cache(_CHALLENGES_IN_MEMORY)(self._read_materials)

    def tasks(self) -> Sequence[Task]:
        left_out = self.left_out()
        return [task for task in self._published_tasks() if task.id not in left_out]

    def left_out(self) -> Mapping[str, str]:
        if not self._is_verified:
            return {}
        return {task.id: task.tags["known_broken"] for task in self._published_tasks() if "known_broken" in task.tags}

    def origin(self) -> Literal["benchmark", "starter", "custom"]:
        if self._kind != "folder":
            return "benchmark" if self._kind == "cache" else "starter"
        answers, texts = self._digests
        known = {entry["texts"] for entry in INDEX["challenges"].values()}
        return "benchmark" if answers == INDEX["digest"] and known.issuperset(texts.values()) else "custom"

    def identity(self) -> Mapping[str, str]:
        judge = self.context.judge
        if self._kind == "cache":  # The files must be there, to be known by their content.
            source.fetch(self._folder, self._fetch_notes.append)
        locks = "-".join(layer.key.rpartition("-")[2] for layer in self._layers)
        if self.origin() == "benchmark":
            data = f"{source.REPOSITORY}@{source.REVISION[:8]}"
        else:
            data = f"{self.origin()}@{sha256(ascii(self._digests).encode()).hexdigest()[:12]}"
        return {
            "data": data,
            **({"edition": VERIFIED_EDITION} if self._is_verified else {}),
            "inputs": self._inputs_digest[:12],
            "workbooks": self.context.settings.workbooks,
            "prompt": f"v{PROMPT_VERSION}",
            **({"environment": f"python3.11-{locks}"} if locks else {}),
            "grader": f"v{grading.GRADER_VERSION} " + (f"judge={judge.identity}" if judge else "rules"),
        }

    def prepare(self, tasks: Sequence[Task], progress: Progress, *, inputs: bool) -> None:
        if self._kind == "cache":
            while self._fetch_notes:
                progress(self._fetch_notes.pop(0))
            source.fetch(self._folder, progress)
        if not inputs or not self._layers or self._build_problem:
            return
        try:
            self.context.backend().prepare(self._layers, progress)
        except Outage as problem:
            if not self._can_do_without_sandbox:
                raise
            self._build_problem = str(problem)
            progress(f"analysis questions whose data must be given as files will be errors. {problem}")

    def prefetch(self, tasks: Sequence[Task], progress: Progress) -> Sequence[str]:
        gaps = []
        for question in map(self._question, tasks):
            try:
                require_files(question.challenge, f"{question.challenge.introduction()}\n{question.text()}")
            except DataError as problem:
                gaps.append(str(problem))
        return list(dict.fromkeys(gaps))

    def workspace(self, task: Task) -> SandboxSpec:
        if not self._layers or (self._can_do_without_sandbox and not self._has_backend):
            return SandboxSpec()
        files: list[Path] = []
        if self._folder.exists():
            with suppress(DataError):
                files = given_files(self._question(task).challenge)
        # File by file: their folder also holds what is withheld.
        inputs = {path.name: path for path in files} | {".tools": recalc.FOLDER}
        return SandboxSpec(layers=self._layers, inputs=inputs, env={"BASH_ENV": "$INPUT/.tools/bash_env.sh"})

    def needs_tools(self) -> bool:
        return self._mode == "files"

    def brief(self, task: Task, sandbox: Sandbox) -> Brief:
        question = self._question(task)
        challenge, text = question.challenge, question.text()
        introduction = challenge.introduction()
        files, materials, longest = self._checked_inputs(challenge, f"{introduction}\n{text}")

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
        with_bash = brief(as_files, [self._bash(sandbox), _ANSWER], "files")
        listing = _listing("Images", [image.name for image in materials.images])
        as_text = Prompt(materials.books, listing, introduction, text, longest)
        if self._mode == "files" or not all(map(kind_of, files)):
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
        """It is how users try out their own challenges, so it finds what would stop an agent there."""
        question = self._question(task)
        if not question.challenge.indexed:
            self._checked_inputs(question.challenge, f"{question.challenge.introduction()}\n{question.text()}")
        return Submission(question.gold)

    def grade(self, task: Task, submission: Submission) -> Verdict:
        from pytest_dsbench.extend.judging import Unjudgeable, blaming_the_answer

        content = submission.content
        answer = content if isinstance(content, str) else content.decode(errors="replace")
        question, judge = self._question(task), self.context.judge
        try:
            with blaming_the_answer(self.context, lambda: grading.grade(question, "I do not know.", judge)):
                verdict = grading.grade(question, answer, judge)
        except Unjudgeable as problem:
            verdict = Verdict(Status.INVALID, str(problem))
        return replace(verdict, log=f"--- gold answer\n{question.gold}\n{verdict.log}")

    def annotated(self, task: Task, verdict: Verdict) -> Verdict:
        reason = task.tags.get("known_broken")
        return grading.on_broken_question(verdict, reason) if reason else verdict

    def close(self) -> None:
        self._materials.cache_clear()

    @classmethod
    def write_example(cls, folder: Path, name: str | None) -> Path:
        from pytest_dsbench.suites.analysis.example import write_example

        return write_example(folder, name)

    @staticmethod
    def metrics(results: Sequence[Result]) -> Sequence[Metric]:
        return list(grading.figures(results))

    def _published_tasks(self) -> list[Task]:
        if self._kind == "cache":
            return challenges.indexed_tasks()
        return [question.task for question in self._questions.values()]

    @cached_property
    def _is_verified(self) -> bool:
        """Whether that edition is chosen, and the data has any of the benchmark's challenges."""
        if self.context.settings.edition != "verified":
            return False
        return self._kind == "cache" or any(question.challenge.indexed for question in self._questions.values())

    @cached_property
    def _questions(self) -> dict[str, Question]:
        return challenges.read_questions(self._folder) if self._folder.exists() else {}

    @cached_property
    def _digests(self) -> tuple[str, dict[str, str]]:
        """Of the gold answers and the texts, which say what an id names."""
        questions = self._questions.values()
        return challenges.answers_digest(questions), challenges.text_digests(questions)

    @cached_property
    def _inputs(self) -> dict[str, Path]:
        """The given files of all challenges."""
        own = dict.fromkeys(question.challenge for question in self._questions.values())
        return {f"{challenge.label}/{path.name}": path for challenge in own for path in given_files(challenge)}

    @cached_property
    def _inputs_digest(self) -> str:
        return digest_of(self._inputs)

    @cached_property
    def _layers(self) -> tuple[Layer, ...]:
        """Those of an agent's sandbox. Empty if this data needs no sandbox in this mode."""
        if self._mode == "text":
            return ()
        if self._kind == "cache":  # It may not be there yet.
            return (LAYER,)
        if self._mode == "auto" and all(kind_of(path) == "image" for path in self._inputs.values()):
            return ()
        if any(name.lower().endswith(_ARROW_ENDINGS) for name, _ in files_in(self._inputs)):
            return LAYER, PARQUET
        return (LAYER,)

    @property
    def _can_do_without_sandbox(self) -> bool:
        """With the defaults, most questions need none, and no question does for a model without tools."""
        return self._mode == "auto" and self.context.settings.sandbox == AUTO

    @cached_property
    def _has_backend(self) -> bool:
        try:
            self.context.backend()
        except SandboxError:
            return False
        return True

    def _bash(self, sandbox: Sandbox) -> Tool:
        def refuse(**arguments: object) -> NoReturn:
            raise SandboxError(f"this question's data must be given as files. {self._build_problem}")

        bash = bash_tool(sandbox, f"{_SANDBOX} It also has pyarrow." if PARQUET in self._layers else _SANDBOX)
        return replace(bash, run=refuse) if self._build_problem else bash

    def _checked_inputs(self, challenge: Challenge, texts: str) -> tuple[tuple[Path, ...], Materials, int]:
        """The files, what they hold, and the length of the challenge's longest question."""
        files = tuple(require_files(challenge, texts))
        others = [path for path in files if not kind_of(path)]
        if others and self._mode == "text":
            raise DataError(f"{others[0]} cannot be shown as text; use --dsbench-workbooks=auto, or move it out")
        # Also when they are given as files: a corrupt workbook must be an error, not a wrong answer.
        with queueing(), self._reading.setdefault(challenge, threading.Lock()):
            return files, *self._materials(challenge, files)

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
