"""Moves a template's own assertions into the checker.

A few problems assert in the code that follows ``[insert]``, where the solution could replace what they call.
"""

import re
import textwrap

from pytest_dsbench.suites.ds1000.problems import Problem

_RUN = re.compile(r"(?m)^ +exec\(\w+, (\w+)\)$")
_IMPORT = re.compile(r"(?m)^(?:from [\w.]+ )?import [\w. ]*?(\w+)(?:\.\w+)*$")


def tests_for_checker(problem: Problem) -> str:
    """Its tests, which run a template's asserting end themselves, on the variables that the solution left."""
    head, _, tail = problem.template.partition("\n[insert]\n")
    is_apart = re.match(r"\s*^\S", tail, re.MULTILINE) and len(_RUN.findall(problem.tests)) == 1
    if not (is_apart and re.search(r"(?m)^\s*assert\b", tail)):
        return problem.tests
    # Modules do not come back from the solution's process.
    imports = "".join(f"{line[0]}\n" for line in _IMPORT.finditer(head) if re.search(rf"\b{line[1]}\b", tail))
    # Blank lines give the assertions the numbers that their lines have in the tests.
    above = problem.tests.partition("\n[insert]\n")[0].count("\n") + 2
    imports += "\n" * (above - imports.count("\n"))
    ending = f"""
        exec_context, _, _checks = exec_context.partition("\\n[insert]\\n")
        exec_context += "\\n[insert]\\n"
        _checks = compile({imports!r} + _checks, "<template>", "exec")
    """
    return _RUN.sub(r"\g<0>; eval(_checks, \1)", problem.tests) + textwrap.dedent(ending)
