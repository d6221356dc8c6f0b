"""Sums up what a DS-1000 reference gives, so that it can be compared across versions of the libraries."""

import json
import math
import re
from dataclasses import replace

from pytest_dsbench.suites.ds1000 import pictures
from pytest_dsbench.suites.ds1000.jobs import Job, run

REPORTING = """
def _leaves(value):
    import numbers, numpy, pandas
    if isinstance(value, (pandas.DataFrame, pandas.Series)):
        value = [axis.tolist() for axis in value.axes], value.astype(object).to_numpy().tolist()
    for method in ("toarray", "detach", "numpy"):
        if method in dir(type(value)):
            value = getattr(value, method)()
    if isinstance(value, numpy.ndarray) and value.size > 50_000:
        value = value.shape, value.ravel()[:50_000]
    if "tolist" in dir(type(value)):
        value = value.tolist()
    if isinstance(value, dict):
        value = list(value.items())
    if isinstance(value, (list, tuple, set)):
        yield f"[{len(value)}"
        for item in sorted(value, key=str) if isinstance(value, set) else value:
            yield from _leaves(item)
    elif pandas.isna(value) is True:
        yield "missing"
    else:
        yield float(abs(value) if isinstance(value, complex) else value) if isinstance(value, numbers.Number) else str(value)

def _reporting(compare):
    def report(result, ans):
        import hashlib, json, math, os
        leaves = list(_leaves(result))
        numbers = [leaf for leaf in leaves if isinstance(leaf, float) and math.isfinite(leaf)]
        rest = ["" if isinstance(leaf, float) and math.isfinite(leaf) else leaf for leaf in leaves]
        sums = sum(map(abs, numbers)), sum(number * (1 + place % 7) for place, number in enumerate(numbers))
        summary = [hashlib.sha256(repr(rest).encode()).hexdigest()[:12], *sums, str(leaves[:40])[:300]]
        os.write(1, f"\\nRESULT {json.dumps(summary)}\\n".encode())
        return compare(result, ans)
    return report

exec_test = _reporting(exec_test)
"""


def summarise(suite, problem):
    """For each official case: a digest of the labels and texts, two sums of the numbers, and the first values.

    For a plot: whether the reference meets the assertions, and so does not pass by its picture alone.
    """
    if pictures.is_standard(problem.tests):
        asserting = replace(problem, tests=pictures.assertions_only(problem.tests))
        report = run(suite._grader, Job(asserting, problem.reference, is_reference=True))
        return [[report.status, 0, 0, report.message]]
    report = run(
        suite._grader, Job(replace(problem, tests=problem.tests + REPORTING), problem.reference, is_reference=True)
    )
    return [json.loads(line) for line in re.findall(r"^RESULT (.*)", report.log, re.MULTILINE)]


def are_same(official, verified):
    """The verified edition may have more cases."""
    return 0 < len(official) <= len(verified) and all(
        one[0] == other[0] and all(math.isclose(one[n], other[n], abs_tol=1e-5 * one[1] + 1e-9) for n in (1, 2))
        for one, other in zip(official, verified, strict=False)
    )
