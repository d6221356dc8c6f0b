"""Times a trainer's rewards: ``python benchmarks/rewards.py [PART ...]``.

``groups``  Strict, sandboxed rewards for groups of eight distinct answers, beside the tuned official method. Each
            clock includes the start of its workers. It runs for Pandas and NumPy, which the official method has
            loaded ahead too, and then on a third as many problems of all libraries.
``slow``    A batch of 256 with and without 5% of answers that loop or sleep, on warm graders.
``inputs``  48 rewards on 12 tasks of one's own, with and without a file in ``input/``.
"""

import argparse
import random
import sys
import tempfile
from pathlib import Path

from official import grade_all
from samples import Stopwatch, add_options, groups_of_eight, tasks_by_number

from pytest_dsbench import Bench, RewardFunction
from pytest_dsbench.suites.ds1000.extract import official
from pytest_dsbench.suites.ds1000.problems import read_problems

BATCH = 256
LOOP, SLEEP = "while True: pass", "import time; time.sleep(1000)"


def recorded(options, count, libraries=None):
    """Each answer's task and code."""
    with Bench(data=options.data) as bench:
        tasks = tasks_by_number(bench)
    groups = [(tasks[number], codes) for number, codes in groups_of_eight(options.answers, 1000, options.seed)]
    chosen = [(task, codes) for task, codes in groups if not libraries or task.tags["library"] in libraries]
    return [(task.id, code) for task, codes in chosen[:count] for code in codes]


def rewards_of(reward, answers):
    batches = [answers[start : start + BATCH] for start in range(0, len(answers), BATCH)]
    return [r for b in batches for r in reward(completions=[code for _, code in b], task=[task for task, _ in b])]


def groups(options):
    problems = read_problems(options.data / "ds1000/ds1000.jsonl.gz")
    ratios = []
    for libraries, count in ((("Pandas", "Numpy"), options.sample), (None, options.sample // 3)):
        answers = recorded(options, count, libraries)
        with Stopwatch() as ours, Bench(data=options.data, extract="official", tests="strict") as bench:
            rewards = rewards_of(RewardFunction(bench), answers)
        jobs = [(problems[task].tests, official(code)) for task, code in answers]
        with Stopwatch() as theirs:
            verdicts = grade_all(jobs, options.data, tuned=True)
        ratios.append(theirs.seconds / ours.seconds)
        print(f"{len(answers)} answers of {' and '.join(libraries or ['all libraries'])}")
        print(f"  strict, sandboxed: {ours}, {len(answers) / ours.seconds:.1f} a second, {sum(rewards):.0f} pass")
        print(f"  official, tuned: {theirs}, {len(answers) / theirs.seconds:.1f} a second, {sum(verdicts)} pass")
        print(f"  {ratios[-1]:.2f} times its rate (target: 1.2)", flush=True)
    return min(ratios) >= 1.2


def slow(options):
    answers = recorded(options, 2 * BATCH // 8)
    warming, answers = answers[BATCH:], answers[:BATCH]
    places = random.Random(options.seed).sample(range(BATCH), round(0.05 * BATCH))
    kinds = {"none": [], "both": [LOOP, SLEEP], "sleeping": [SLEEP], "endless": [LOOP]}
    problems = read_problems(options.data / "ds1000/ds1000.jsonl.gz")
    seconds, rewards = {}, {}
    for name, codes in kinds.items():
        batch = list(answers)
        for turn, place in enumerate(places if codes else ()):
            task, code = batch[place]
            indent = "    " if _is_a_body(problems[task]) else ""
            batch[place] = task, f"{indent}{codes[turn % len(codes)]}\n{code}"
        with Bench(data=options.data, extract="official") as bench:
            reward = RewardFunction(bench)
            rewards_of(reward, warming[::4])
            with Stopwatch() as watch:
                found = rewards_of(reward, batch)
        seconds[name], rewards[name] = watch.seconds, [r for place, r in enumerate(found) if place not in places]
        print(f"slow answers, {name}: {watch.seconds:.1f} s, {watch.seconds / seconds['none']:.1f} times (target: 4)")
    return max(seconds.values()) <= 4 * seconds["none"] and all(found == rewards["none"] for found in rewards.values())


def _is_a_body(problem):
    """Whether an answer continues a function."""
    return problem.template.partition("[insert]")[0].rstrip().endswith(":")


def inputs(options):
    seconds = {}
    for has_input in (False, True):
        source = "'input/sales.csv'" if has_input else "io.StringIO('amount\\n1\\n2\\n')"
        solution = f"import io, pandas\ntotal = pandas.read_csv({source}).amount.sum()"
        with tempfile.TemporaryDirectory() as data:
            for number in range(12):
                files = {
                    "prompt.md": "Add up.",
                    "solution.py": solution,
                    "test.py": "def test(total): assert total == 3",
                }
                if has_input:
                    files["input/sales.csv"] = "amount\n1\n2\n"
                for name, text in files.items():
                    path = Path(data, f"ds1000/tasks/sum-{number}", name)
                    path.parent.mkdir(parents=True, exist_ok=True)
                    path.write_text(text)
            with Stopwatch() as watch, Bench(data=data) as bench:
                rewards = rewards_of(RewardFunction(bench), [(f"sum-{n % 12}", solution) for n in range(48)])
        assert rewards == [1] * 48
        seconds[has_input] = watch.seconds
        print(f"48 rewards {'with' if has_input else 'without'} inputs: {watch}")
    print(f"{seconds[True] / seconds[False]:.2f} times as long (target: 1.5)")
    return seconds[True] <= 1.5 * seconds[False]


def main():
    parts = {part.__name__: part for part in (groups, slow, inputs)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=list(parts))
    add_options(parser, 90, "groups of Pandas and NumPy answers")
    options = parser.parse_args()
    met = [parts[name](options) for name in options.parts]
    return 0 if all(met) else "a target was missed"


if __name__ == "__main__":
    sys.exit(main())
