"""Runs a command, and weighs it with all the processes below it."""

import subprocess
import time
from contextlib import suppress
from pathlib import Path


def tree_memory(pid: int) -> int:
    """Proportional set size, so that shared pages count once. Run as root."""
    total = 0
    with suppress(OSError, IndexError):
        total += 1024 * int(Path(f"/proc/{pid}/smaps_rollup").read_text().split("Pss:")[1].split()[0])
    for file in Path(f"/proc/{pid}/task").glob("*/children"):
        with suppress(OSError):
            total += sum(tree_memory(int(child)) for child in file.read_text().split())
    return total


def run_weighed(command: list[str], **options: object) -> tuple[float, int]:
    """Seconds, and peak bytes in samples two seconds apart."""
    started, peak = time.monotonic(), 0
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, **options)
    while process.poll() is None:
        peak = max(peak, tree_memory(process.pid))
        with suppress(subprocess.TimeoutExpired):
            process.wait(2)
    return time.monotonic() - started, peak
