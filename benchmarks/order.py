"""Shows that no verdict depends on the answers graded before it, or on training's short time limit.

Recorded answers are graded strictly, in two shuffled orders with the short limit. They are then graded with a fresh
checker for each, which keeps no cases, and with the official limit. All statuses must agree, except that an answer
which the short limit ends both times may fail in another way under the long one.
"""

import argparse
import random
import sys
from concurrent.futures import ThreadPoolExecutor

from samples import Stopwatch, add_options, read_answers, tasks_by_number

from pytest_dsbench import Bench
from pytest_dsbench.core.records import Submission


def grade(answers, order, options, *, fresh):
    """Each answer's verdict and the seconds that it took, by its place."""
    with Bench(data=options.data, extract="official", grade_timeout=options.timeout if fresh else None) as bench:
        engine, tasks = bench.for_training("strict"), tasks_by_number(bench)
        engine.suites["ds1000"]._grader.reuses_checkers = not fresh
        engine.prepare({tasks[number] for number, _ in answers}, inputs=False)

        def grade_one(place):
            number, code = answers[place]
            return place, engine.grade_submission(tasks[number], Submission(code))

        with ThreadPoolExecutor(64) as threads:
            return dict(threads.map(grade_one, order))


def summary(verdict):
    return verdict.status.value, verdict.details.get("official_passed"), verdict.details.get("strict_inputs")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add_options(parser, 1000, "problems, each with all its answers")
    parser.add_argument("--timeout", type=float, default=120, help="the limit with fresh checkers")
    options = parser.parse_args()
    rng, recorded = random.Random(options.seed), read_answers(options.answers)
    numbers = rng.sample(sorted(recorded), options.sample)
    answers = [(number, code) for number in numbers for code in dict.fromkeys(recorded[number])]
    print(f"{sum(len(recorded[number]) for number in numbers)} answers, {len(answers)} of them distinct", flush=True)
    runs = {}
    for name in ("shuffled", "shuffled again", "fresh"):
        order = rng.sample(range(len(answers)), len(answers))
        with Stopwatch() as watch:
            runs[name] = grade(answers, order, options, fresh=name == "fresh")
        passed = sum(verdict.reward == 1 for verdict, _ in runs[name].values())
        print(f"{name}: {passed} of {len(answers)} pass, in {watch}", flush=True)
    faults = cut_short = 0
    for place, (number, code) in enumerate(answers):
        verdicts = [run[place][0] for run in runs.values()]
        if verdicts[0].status == verdicts[1].status == "timeout" and verdicts[2].reward == 0:
            cut_short += 1
        elif len(set(map(summary, verdicts))) > 1 or verdicts[0].reward is None:
            faults += 1
            print(f"problem {number}:", *(f"{summary(one)} {one.message[:200]}" for one in verdicts), code, sep="\n  ")
    print(f"{cut_short} answers meet the short limit, and fail under the long one too")
    print(f"{faults} answers differ or have no grade")
    return faults > 0


if __name__ == "__main__":
    sys.exit(main())
