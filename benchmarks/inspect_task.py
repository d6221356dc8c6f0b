"""DS-1000 as an Inspect AI task, for ``benchmarks/in_flight.py``. It runs in an environment that has Inspect.

Each answer is run by a new interpreter in Inspect's ``local`` sandbox, which isolates nothing and is its fastest.
"""

import json
from pathlib import Path

from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.scorer import Score, accuracy, scorer
from inspect_ai.solver import generate
from inspect_ai.util import sandbox


@scorer(metrics=[accuracy()])
def passes_tests(python, env):
    async def score(state, target):
        code = state.output.completion.partition("</code>")[0].replace("```python", "").partition("```")[0]
        code = code.partition("\nEND SOLUTION")[0].replace("<code>", "")
        program = f"{state.metadata['tests']}\ntest_execution({code!r})\nglobals().get('test_string', str)({code!r})"
        try:
            passed = (await sandbox().exec([python, "-"], input=program, env=env, timeout=120)).success
        except TimeoutError:
            passed = False
        return Score(value=float(passed))

    return score


@task
def ds1000(setup: str):
    given = json.loads(Path(setup).read_text())
    samples = [Sample(input=prompt, metadata={"tests": tests}) for prompt, tests in given["problems"]]
    return Task(samples, solver=generate(), scorer=passes_tests(given["python"], given["env"]), sandbox="local")
