"""Time to build the reports of 15,400 results, and the controller's peak memory in the run that made them.

    python benchmarks/reports.py [--epochs 10]

The run is a real `pytest -n 2` with `--junitxml` over 1,540 made-up analysis questions, which need no sandbox.
Each episode has a transcript of twelve events and token counts. Three prompts in ten are 50 KB long, the rest 2 KB.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

MOST_SECONDS, MOST_MB = 15, 500
CHALLENGES, QUESTIONS = 70, 22

AGENT = """
import random
from pytest_dsbench.core.records import Usage

def agent(episode):
    for turn in range(5):
        episode.begin_turn()
        episode.record("model", text="Let me work through the sheet. " * 15)
        episode.record("tool_result", name="bash", text="0.125 7 north\\n" * 40)
        episode.spend(Usage(1200, 300, 150, 0, 0.004))
    return str(random.randint(1, 2))
"""
PEAK = """
import resource

def pytest_unconfigure(config):
    if not hasattr(config, "workerinput"):
        with open("peak", "w") as file:
            file.write(str(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss))
"""


def write_project(home: Path) -> None:
    names, index = [f"question{number}" for number in range(1, QUESTIONS + 1)], []
    for challenge in range(1, CHALLENGES + 1):
        folder = home / "data" / "data_analysis" / "data" / f"{challenge:08d}"
        folder.mkdir(parents=True)
        (folder / "introduction.txt").write_text("north,2031,17.25,ok\n" * (2500 if challenge % 10 < 3 else 100))
        for name in names:
            (folder / f"{name}.txt").write_text(f"How many rows match {name} of challenge {challenge}?")
        index.append({"id": folder.name, "name": "made-up", "questions": names, "answers": [1] * QUESTIONS})
    (home / "data" / "data_analysis" / "data.json").write_text("\n".join(map(json.dumps, index)))
    (home / "agent.py").write_text(AGENT)
    (home / "conftest.py").write_text(PEAK)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--epochs", type=int, default=10)
    epochs = parser.parse_args().epochs
    with tempfile.TemporaryDirectory() as name:
        write_project(home := Path(name))
        options = ["--agent=agent.py", "--dsbench-data=data", "--dsbench-out=run", f"--dsbench-epochs={epochs}"]
        options += ["--dsbench-fail-under=analysis:0", "--junitxml=own.xml", "-n2"]
        subprocess.run([sys.executable, "-m", "pytest", *options], cwd=home, stdout=subprocess.DEVNULL, check=True)
        megabytes = int((home / "peak").read_text()) / 1024

        started, used = time.monotonic(), os.times()
        command = [sys.executable, "-m", "pytest_dsbench.cli", "report", "run"]
        subprocess.run(command, cwd=home, stdout=subprocess.DEVNULL, check=True)
        seconds, cpu = time.monotonic() - started, sum(os.times()[2:4]) - sum(used[2:4])

        print(f"{len((home / 'run' / 'results.jsonl').read_text().splitlines()):,} results")
        for report in ("junit.xml", "summary.md", "report.html"):
            print(f"{report}: {(home / 'run' / report).stat().st_size / 1e6:.2f} MB")
    print(f"dsbench report: {seconds:.1f} s, {cpu:.1f} s of CPU (target: under {MOST_SECONDS} s)")
    print(f"controller's peak memory: {megabytes:.0f} MB (target: under {MOST_MB} MB)")
    met = seconds < MOST_SECONDS and megabytes < MOST_MB
    print("target met" if met else "target MISSED")
    return not met


if __name__ == "__main__":
    sys.exit(main())
