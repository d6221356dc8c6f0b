"""A suite of questions about one table, each with a number for its answer."""

import json
import math
import re
from functools import cached_property
from hashlib import sha256
from pathlib import Path

from pytest_dsbench.extend import (
    Brief,
    DataError,
    SandboxSpec,
    Status,
    Submission,
    Suite,
    Task,
    Verdict,
    bash_tool,
    tool,
)

QUESTIONS, TABLE = "questions.jsonl", "inspections.csv"
INSTRUCTIONS = {
    "tools": "Answer a question about a table. Call answer once, with a number.",
    "direct": "Answer a question about a table. End your reply with the number.",
}


class Apiary(Suite):
    name = "apiary"
    breakdowns = ("topic",)
    options = {"tolerance": "0.01"}  # noqa: RUF012
    uses_sandbox = True

    def __init__(self, context):
        super().__init__(context)
        self.home = context.data or Path(__file__).with_name("tasks")
        self.tolerance = context.options["tolerance"]
        if not re.fullmatch(r"0(\.\d+)?", self.tolerance):
            raise DataError(f"apiary.tolerance must be a share such as 0.01, not {self.tolerance}")

    @cached_property
    def questions(self):
        if not self.home.exists():  # The user's data folder is for other suites.
            return {}
        try:
            records = [json.loads(line) for line in self.read(QUESTIONS).splitlines() if line.strip()]
            return {r["id"]: (r["topic"], r["question"], float(r["answer"])) for r in records}
        except (ValueError, KeyError, TypeError) as problem:
            raise DataError(f"{self.home / QUESTIONS} is malformed: {problem!r}") from None

    def read(self, name):
        """A damaged file is a ``DataError``, so that it is never taken for the agent's failure."""
        try:
            return (self.home / name).read_text(encoding="utf-8-sig")
        except (OSError, UnicodeError) as problem:
            raise DataError(f"{self.home / name} cannot be read: {problem}") from None

    def tasks(self):
        return [Task(self.name, task_id, {"topic": topic}) for task_id, (topic, _, _) in self.questions.items()]

    def identity(self):
        digest = sha256((self.read(QUESTIONS) + self.read(TABLE)).encode()).hexdigest()
        return {"data": digest[:12], "grader": "v1"}

    def workspace(self, task):
        return SandboxSpec(inputs={TABLE: self.home / TABLE})  # That file alone: its folder also has the answers.

    def question(self, task):
        return f"{self.questions[task.id][1]}\n\nThis is input/{TABLE}:\n\n{self.read(TABLE)}"

    def brief(self, task, sandbox):
        answer = tool(
            "answer",
            "Submit your answer. This ends the episode.",
            lambda number: Submission(number),
            final=True,
            number=("string", "The number alone."),
        )
        bash = bash_tool(sandbox, "`python` has the standard library.")
        return Brief(self.question(task), [bash, answer], instructions=INSTRUCTIONS)

    def reference(self, task):
        return Submission(str(self.questions[task.id][2]))

    def grade(self, task, submission):
        numbers = re.findall(r"-?\d+(?:\.\d+)?", str(submission.content))
        if not numbers:
            return Verdict(Status.INVALID, "the answer has no number")
        given, gold = float(numbers[-1]), self.questions[task.id][2]
        if math.isclose(given, gold, rel_tol=float(self.tolerance)):
            return Verdict(Status.PASSED, f"{given:g} is right", reward=1.0)
        return Verdict(Status.WRONG_ANSWER, f"{given:g} is not {gold:g}")
