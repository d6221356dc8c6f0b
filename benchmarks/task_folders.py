"""How the tasks suite scales: ``python benchmarks/task_folders.py [collecting] [sharing]``.

It collects 15,000 task folders, and starts the sandbox of each of 1,000 tasks that link to one input of 1 GB.
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

FOLDERS, SECONDS = 15_000, 10
SHARING, SHARED_MB = 1000, 1024
AGENT = f"""
def agent(episode):
    return episode.call("bash", command="test $(stat -Lc %s input/big.bin) = {SHARED_MB << 20} && echo 7")
"""


def write_tasks(data, count, shared=None):
    for number in range(count):
        folder = data / "tasks" / f"task-{number}"
        (folder / "input").mkdir(parents=True)
        (folder / "prompt.md").write_text(f"What is the value of row {number}?\n")
        (folder / "task.yaml").write_text(f"answer: 7\ntolerance: 1%\ntags: {{batch: b{number % 10}}}\n")
        if shared:
            (folder / "input" / shared.name).symlink_to(shared)
        else:
            (folder / "input" / "rows.csv").write_text(f"row,value\n{number},7\n")


def pytest(project, *arguments):
    """The seconds, the CPU seconds, and the last line of its output."""
    before, started = resource.getrusage(resource.RUSAGE_CHILDREN), time.monotonic()
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", *arguments], cwd=project, capture_output=True, text=True
    )
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    if done.returncode:
        sys.exit(done.stdout[-2000:] + done.stderr[-2000:])
    cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return time.monotonic() - started, cpu, done.stdout.splitlines()[-1]


def collecting(project):
    write_tasks(project / "many", FOLDERS)
    seconds, cpu, summary = pytest(project, "--agent=reference", "--dsbench-data=many", "--collect-only")
    print(f"collecting: {seconds:.1f} s ({cpu:.1f} s of CPU): {summary}")
    return seconds < SECONDS


def sharing(project):
    with (project / "big.bin").open("wb") as file:
        file.writelines([os.urandom(1 << 20)] * SHARED_MB)
    write_tasks(project / "sharing", SHARING, project / "big.bin")
    (project / "agents").mkdir()
    (project / "agents" / "size.py").write_text(AGENT)
    seconds, cpu, summary = pytest(project, "--agent=size", "--dsbench-data=sharing", "--dsbench-concurrency=4")
    written = resource.getrusage(resource.RUSAGE_CHILDREN).ru_oublock * 512 >> 20
    print(f"sharing: {seconds:.0f} s ({cpu / SHARING:.2f} s of CPU a task), {written} MB written in all: {summary}")
    return written < SHARED_MB


if __name__ == "__main__":
    measures = {"collecting": collecting, "sharing": sharing}
    with tempfile.TemporaryDirectory() as scratch:
        met = [measures[name](Path(scratch)) for name in sys.argv[1:] or measures]
    sys.exit(not all(met))
