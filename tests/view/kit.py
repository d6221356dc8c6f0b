"""Run folders made from given results, a running ``dsbench view``, and a browser."""

import json
import re
import shutil
from contextlib import contextmanager
from dataclasses import replace

from pytest_dsbench import Bench
from pytest_dsbench.core.errors import Status
from pytest_dsbench.core.records import Attempt, Result, Submission
from pytest_dsbench.store.folder import RunInfo, Selection, StoredRun
from pytest_dsbench.store.journal import Journal, write_records
from support import DATA, SHARED

ATTACK = "</script><script>window.hacked = 1</script><img src=x onerror='window.hacked = 1'><!--"
DESKTOP = {"width": 1280, "height": 720}
PHONE = {"width": 390, "height": 800}
LIBRARIES = ("Pandas", "Numpy")


def result(number, status="passed", **more):
    """Of the made-up task ``t<number>``. Even numbers are about Pandas."""
    status = Status(status)
    reward = {"pass": 1.0, "failure": 0.0, "error": None}[status.outcome]
    fields = {"reward": reward, "message": f"it was {status}", "tags": {"library": LIBRARIES[number % 2]}} | more
    return Result("ds1000", f"t{number:03d}", status, **fields)


def write_run(
    folder, results, *, agent=None, day=1, zone="+00:00", available=None, unfinished=(), settings=None, **facts
):
    """``facts`` are the suite's part of the fingerprint."""
    items = [*(found.name for found in results), *unfinished]
    selection = Selection("benchmark", available or len({item.partition("@")[0] for item in items}), items)
    fingerprint = {f"ds1000.{key}": value for key, value in {"data": "same", "grader": "v1", **facts}.items()}
    started = f"2026-01-{day:02d}T00:00:00{zone}"
    info = RunInfo(agent or folder.name, started, "0", {}, fingerprint, {"ds1000": selection})
    run = StoredRun(folder, replace(info, agent_settings=settings or {}), results)
    folder.mkdir(parents=True)
    write_records(run)
    return run


def passing(count, total=40):
    return [result(number, "passed" if number < count else "wrong_answer") for number in range(total)]


def write_answers(run, answers, prompts=None):
    """Both are by task."""
    journal = Journal(run, print)
    for task, answer in answers.items():
        transcript = [{"kind": "prompt", "text": (prompts or {}).get(task, f"Solve {task}."), "images": []}]
        journal.add_attempt(("ds1000", task), Attempt(Submission(answer, is_reply=True), None, transcript))
    journal.close()


def write_recorded_runs(root):
    """The three recorded DS-1000 sets with their known verdicts. Grading them again would take minutes.

    Only the first tasks have their answers.
    """
    recorded = SHARED / "recorded/ds1000"
    with Bench(data=str(DATA)) as bench:
        tasks = {int(task.id[-3:]): task for task in bench.tasks("ds1000")}
    for day, (model, passed) in enumerate(json.loads((recorded / "expected.json").read_text())["passed"].items(), 1):
        results = [
            replace(result(0, "passed" if number in passed else "wrong_answer"), task=t.id, group=t.group, tags=t.tags)
            for number, t in tasks.items()
        ]
        lines = map(json.loads, (recorded / f"{model}-answers.jsonl").read_text().splitlines())
        answers = {tasks[line["metadata"]["problem_id"]].id: line["code"] for line in lines}
        texts = {task: code if isinstance(code, str) else code[0] for task, code in list(answers.items())[:40]}
        write_answers(write_run(root / model, results, day=day), texts)


@contextmanager
def viewing(project, folder):
    """Gives the address of a real ``dsbench view``."""
    process = project.start("pytest_dsbench.cli", "view", folder, "--port=0")
    try:
        line = process.stdout.readline()
        assert "http" in line, line + process.stdout.read()
        yield re.search(r"http://\S+", line)[0]
    finally:
        process.kill()
    assert process.communicate()[0] == "", "the server printed a traceback"


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    assert program, "Chromium is not on PATH"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program)
        yield browser
        browser.close()


@contextmanager
def tab(browser, **options):
    """A page on which no script may fail, and no model's script may run. It has the ``requests`` that it made."""
    from playwright.sync_api import expect

    expect.set_options(timeout=60_000)
    page, problems = browser.new_context(**options).new_page(), []
    page.requests, page.problems = [], problems
    page.on("request", lambda request: page.requests.append(request.url))
    page.on("pageerror", problems.append)
    page.on("console", lambda message: "Failed to load" in message.text or problems.append(message.text))
    try:
        yield page
        assert (problems, page.evaluate("window.hacked")) == ([], None)
    finally:
        page.context.close()


@contextmanager
def reused(page):
    """One test's turn in a ``tab``, which takes long to open."""
    page.goto("about:blank")
    page.set_viewport_size(DESKTOP)
    page.requests.clear()
    page.problems.clear()
    yield page
    assert (page.problems, page.evaluate("window.hacked")) == ([], None)


def hidden_or_cut(page, within="main"):
    """The texts that stick out of the screen, or that their box cuts off."""
    return page.evaluate(
        """(within) => [...document.querySelectorAll(`${within} *`)].filter((node) => {
            const box = node.getBoundingClientRect();
            const isCut = node.scrollWidth > node.clientWidth + 1 && getComputedStyle(node).display !== "inline";
            return box.width && !node.closest("select, svg, input") && (isCut || box.right > innerWidth || box.left < 0);
        }).map((node) => `${node.tagName}.${node.className}: ${node.textContent.slice(0, 40)}`)""",
        within,
    )
