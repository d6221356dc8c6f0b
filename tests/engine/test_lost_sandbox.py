"""An episode whose sandbox was lost with its node, and could not be rebuilt, starts over."""

import pytest
from model_server import ModelServer, call
from training.kit import RIGHT

LOSES_THE_SECOND_COMMAND = """
import itertools
from pytest_dsbench.sandbox.client import WorkerSandbox
from pytest_dsbench.sandbox.remote import SandboxLost

run, count = WorkerSandbox.run, itertools.count(1)

def run_or_lose(sandbox, command, timeout=None):
    if command.startswith("echo turn") and next(count) == 2:
        raise SandboxLost("it is gone")
    return run(sandbox, command, timeout)

WorkerSandbox.run = run_or_lose
"""


@pytest.mark.parametrize("workers", ["-n0", "-n1"])
def test_a_models_episode_starts_over_and_its_lost_turns_are_counted(project, workers):
    def script(request):
        return call("bash", command="echo turn") if len(request.results) < 2 else call("submit", code=RIGHT)

    project.write("conftest.py", LOSES_THE_SECOND_COMMAND)
    project.write("agents/tools.yaml", "{model: test-model, mode: tools, prices: {input: 10000, output: 0}}")
    with ModelServer(script) as server:
        run = project.pytest("--agent=tools", "-k", "pandas-000", workers, env=server.env)
    (result,) = run.results.values()
    assert [len(request.results) for request in server.requests] == [0, 1, 0, 1, 2]
    assert (result["status"], result["details"]["turns_lost_with_node"]) == ("passed", 2)
    assert result["usage"]["cost"] == pytest.approx(5)
