"""A quiz that needs no sandbox, agents for it, and run folders made from given rewards."""

import json
import re
import time

from pytest_dsbench.core.errors import Status
from pytest_dsbench.core.records import Result, item_name
from pytest_dsbench.store.folder import RunInfo, Selection, StoredRun
from pytest_dsbench.store.journal import write_records
from support import Run as Finished

QUESTIONS = 24
QUIZ_SCORE = 2 / 3

AGENT = """
import os, re

def agent(episode):
    number = int(re.search(r"twice (\\d+)", episode.prompt)[1])
    with open("calls", "a") as file:
        file.write(f"{episode.task.id}\\n")
    BEFORE
    return str(2 * number + (number % 3 == 0))
"""
PRICED_MODEL = "model: test-model\nmode: direct\nretries: 0\nprices: {input: 10000, output: 0}\n"
"""With the test server's usage, each reply costs one dollar."""


def write_quiz(project, folder="quiz", challenges=6):
    """Challenges of four questions each: what is twice this number?"""
    index = []
    for challenge in range(1, challenges + 1):
        home, numbers = f"{folder}/data_analysis/data/{challenge:08d}", range(challenge * 4 + 97, challenge * 4 + 101)
        project.write(f"{home}/introduction.txt", "A quiz.")
        for place, number in enumerate(numbers, 1):
            project.write(f"{home}/question{place}.txt", f"What is twice {number}?")
        names = [f"question{place}" for place in range(1, 5)]
        index.append(
            {"id": f"{challenge:08d}", "name": "quiz", "questions": names, "answers": [2 * n for n in numbers]}
        )
    project.write_lines(f"{folder}/data_analysis/data.json", index)
    return project.path / folder


def write_agent(project, before="pass", name="solver"):
    """It gets every third question wrong, and notes each call in the file ``calls``."""
    return project.write(f"agents/{name}.py", AGENT.replace("BEFORE", before))


def calls(project):
    path = project.path / "calls"
    return path.read_text().split() if path.exists() else []


def asked(request):
    return int(re.search(r"twice (\d+)", request.prompt)[1])


def solve(request):
    number = asked(request)
    return str(2 * number + (number % 3 == 0))


def verdicts(folder):
    """What two runs of one agent must agree on. It also checks that no task has two lines."""
    results = Finished(0, "", folder).results
    assert len(results) == len((folder / "results.jsonl").read_text().splitlines())
    return {name: (result["status"], result["reward"], result["message"]) for name, result in results.items()}


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.005)


def make_run(folder, rewards, *, groups=None, suite="ds1000", agent="made", **fingerprint):
    """``rewards`` has, by task, the reward of each epoch. ``None`` is an outage."""
    results = [
        Result(suite, task, _status(reward), reward, "made", epoch, (groups or {}).get(task, task))
        for task, tries in rewards.items()
        for epoch, reward in enumerate(tries, 1)
    ]
    items = [item_name(result.task, result.epoch) for result in results]
    facts = {f"{suite}.{key}": value for key, value in {"data": "same", **fingerprint}.items()}
    info = RunInfo(
        agent, "2026-01-01T00:00:00+00:00", "0", {}, facts, {suite: Selection("benchmark", len(rewards), items)}
    )
    run = StoredRun(folder, info, results)
    if folder:
        folder.mkdir(parents=True)
        write_records(run)
    return run


def run_info(folder):
    return json.loads((folder / "run.json").read_text())


def _status(reward):
    return Status.API_ERROR if reward is None else Status.PASSED if reward else Status.WRONG_ANSWER
