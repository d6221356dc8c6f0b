"""The recorded answers that the benchmarks of rewards draw on, and a stopwatch that counts sandboxes too."""

import gzip
import json
import random
import resource
import time
from collections import defaultdict
from pathlib import Path

SHARED = Path(__file__).parents[2] / "shared"


def add_options(parser, sample, meaning):
    parser.add_argument("--sample", type=int, default=sample, help=meaning)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--data", type=Path, default=SHARED / "data")
    parser.add_argument("--answers", type=Path, default=SHARED / "recorded/ds1000-samples/samples.jsonl.gz")


def read_answers(path):
    """Each problem's answers, by its number."""
    answers = defaultdict(list)
    with gzip.open(path, "rt") as lines:
        for record in map(json.loads, lines):
            answers[record["problem_id"]].append(record["code"])
    return answers


def groups_of_eight(path, count, seed):
    """For ``count`` problems in a random order, the number and eight distinct answers."""
    rng = random.Random(seed)
    distinct = {number: list(dict.fromkeys(codes)) for number, codes in read_answers(path).items()}
    numbers = [number for number in distinct if len(distinct[number]) >= 8]
    return [(number, rng.sample(distinct[number], 8)) for number in rng.sample(numbers, min(count, len(numbers)))]


def tasks_by_number(bench):
    return {int(task.id.rpartition("-")[2]): task for task in bench.tasks("ds1000")}


class Stopwatch:
    """CPU time includes that of the child processes which have ended."""

    def __enter__(self):
        self.seconds, self.cpu_seconds = -time.monotonic(), -_cpu_seconds()
        return self

    def __exit__(self, *error):
        self.seconds += time.monotonic()
        self.cpu_seconds += _cpu_seconds()

    def __str__(self):
        return f"{self.seconds:.1f} s ({self.cpu_seconds:.1f} CPU s)"


def _cpu_seconds():
    return sum(sum(resource.getrusage(who)[:2]) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
