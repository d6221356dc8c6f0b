"""Time and memory to open `dsbench view` on 100 runs of 1,540 results.

    python benchmarks/view.py [--runs 100]

The runs have the real tasks' ids, tags and groups, with made-up results and token counts. The clock starts with the
command, and stops when an open Chromium shows the leaderboard's last row. Nothing is kept between starts but the
system's file cache. The memory is the server's peak after every view has been opened, and the page's JavaScript heap;
the processes that the server forks to read the runs have ended by then, and share most of their memory with it.
"""

import argparse
import json
import random
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from playwright.sync_api import Browser, sync_playwright

from pytest_dsbench.core.errors import Status
from pytest_dsbench.core.records import Attempt, Result, Submission, Task, Usage
from pytest_dsbench.store.folder import RunInfo, Selection, StoredRun
from pytest_dsbench.store.journal import Journal
from pytest_dsbench.suites.analysis import challenges
from pytest_dsbench.suites.ds1000 import problems
from pytest_dsbench.suites.modeling import competitions

MOST_SECONDS, MOST_MB = 3, 500
STARTS = 5
VIEWS = {
    "a run": ("run/r0", "table.items"),
    "a transcript": ("run/r0?task=ds1000/pandas-000", "dialog[open] pre"),
    "a comparison": ("compare/r0/r1", "table.flips"),
    "the tasks": ("tasks/ds1000", "table.tasks"),
    "a task in all runs": ("task/ds1000/pandas-000", "table.tries"),
    "the analysis leaderboard": ("board/analysis", "table.board"),
    "the list of runs": ("runs", "table.runs"),
    "the modeling leaderboard": ("board/modeling", "table.board"),
}


def made_up_result(task: Task, skill: float, rng: random.Random) -> Result:
    passed = rng.random() < skill
    status = Status.PASSED if passed else rng.choice([Status.WRONG_ANSWER, Status.RUNTIME_ERROR, Status.TRUNCATED])
    reward = passed * (rng.uniform(0.01, 1) if task.suite == "modeling" else 1.0)
    message = "The tests pass" if passed else f"The solution raised KeyError: 'column {rng.randrange(10**6)} is absent'"
    usage = Usage(rng.randrange(9000), rng.randrange(900), rng.randrange(900), 0, rng.random() / 100)
    seconds = round(rng.uniform(1, 60), 3)
    return Result(task.suite, task.id, status, reward, message, 1, task.group, task.tags, {}, usage, None, 3, seconds)


def write_runs(root: Path, count: int) -> int:
    suites = {
        "ds1000": problems.indexed_tasks(),
        "analysis": challenges.indexed_tasks(),
        "modeling": [competition.task for competition in competitions.benchmark().values()],
    }
    selections = {name: Selection("benchmark", len(own), [task.id for task in own]) for name, own in suites.items()}
    rng = random.Random(0)
    for number in range(count):
        skill, started = rng.uniform(0.2, 0.7), f"2026-{number % 12 + 1:02d}-{number % 28 + 1:02d}T12:00:00+00:00"
        results = [made_up_result(task, skill, rng) for own in suites.values() for task in own]
        (folder := root / f"r{number}").mkdir()
        journal = Journal(
            StoredRun(folder, RunInfo(f"model-{number % 10}", started, "0", {}, {}, selections), []), print
        )
        transcript = [{"kind": "prompt", "text": "Sum each branch's days. " * 100}]
        journal.add_attempt(("ds1000", "pandas-000"), Attempt(Submission("result = df"), None, transcript))
        journal.close()
        (folder / "results.jsonl").write_text("".join(json.dumps(result, default=vars) + "\n" for result in results))
        # As a paid run leaves it: a line for each reply.
        (folder / "spend.jsonl").write_text("".join(f'{{"cost": {result.usage.cost}}}\n' for result in results))
    return len(results)


def measure(browser: Browser, root: Path, runs: int) -> dict[str, float]:
    page = browser.new_page()
    page.set_default_timeout(300_000)
    started = time.monotonic()
    command = [sys.executable, "-m", "pytest_dsbench.cli", "view", root, "--port=0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            address = re.search(r"http://\S+", server.stdout.readline())[0]
            page.goto(address)
            page.wait_for_function(f"() => document.querySelectorAll('tr[data-run]').length == {runs}")
            figures = {"start to leaderboard, s": time.monotonic() - started}
            ticks = Path(f"/proc/{server.pid}/stat").read_text().rpartition(")")[2].split()[11:15]
            figures["the server's CPU until then, s"] = sum(map(int, ticks)) / 100
            for name, (view, selector) in VIEWS.items():
                started = time.monotonic()
                page.evaluate("(view) => { location.hash = `#/${view}` }", view)
                page.wait_for_function(f"() => document.querySelector('{selector}')")
                figures[f"then {name}, s"] = time.monotonic() - started
            status = Path(f"/proc/{server.pid}/status").read_text()
            figures["server, MB"] = int(re.search(r"VmHWM:\s*(\d+)", status)[1]) / 1024
            heap = page.context.new_cdp_session(page).send("Runtime.getHeapUsage")
            figures["page's heap, MB"] = heap["totalSize"] / 2**20
        finally:
            server.kill()
            page.close()
    return figures


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=100)
    runs = parser.parse_args().runs
    with tempfile.TemporaryDirectory() as name, sync_playwright() as playwright:
        print(f"{runs} runs of {write_runs(Path(name), runs):,} results; the median and range of {STARTS} starts")
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        starts = [measure(browser, Path(name), runs) for _ in range(STARTS)]
    medians = {}
    for label in starts[0]:
        values = [figures[label] for figures in starts]
        medians[label] = statistics.median(values)
        print(f"{label}: {medians[label]:.2f} ({min(values):.2f} to {max(values):.2f})")
    megabytes = medians["server, MB"] + medians["page's heap, MB"]
    met = medians["start to leaderboard, s"] < MOST_SECONDS and megabytes < MOST_MB
    print(f"target {'met' if met else 'MISSED'}: under {MOST_SECONDS} s and {MOST_MB} MB")
    return not met


if __name__ == "__main__":
    sys.exit(main())
