"""The long form: every suite and a coding CLI, and nodes that die, join or cannot be used. They share one cluster."""

import json
import os
import runpy
import secrets
import shlex
import shutil
import signal
import sys
import threading
from collections import Counter
from contextlib import suppress
from pathlib import Path

import pytest
from api_server import ApiServer, billed_tokens
from model_server import ModelServer, call
from named_problems import RIGHT, case_of, write_problems
from serving import Served
from task_folders import write_task

from pytest_dsbench.suites.analysis.suite import LAYER
from pytest_dsbench.suites.ds1000.libraries import BASE
from pytest_dsbench.suites.tasks.libraries import DEFAULT
from support import ROOT, Project, processes_with, wait_for

pytestmark = pytest.mark.full
LAYERS = [BASE, LAYER, *DEFAULT]
RAY = "--dsbench-sandbox=ray"
CLI = "--agent=codex:gpt-6.1-sol"
PRESETS = runpy.run_path(str(ROOT / "tests/agents/test_presets.py"))


def marker():
    return f".00{secrets.randbelow(10**9)}"


def busy_node(cluster, text):
    """A node on which a process has ``text`` in its command line."""

    def find():
        pids = set(processes_with(text))
        return next((node for node in cluster.nodes.values() if pids.intersection(node.processes())), None)

    return wait_for(find, 240)


def in_background(driver, *arguments, **keywords):
    runs = []
    thread = threading.Thread(target=lambda: runs.append(driver.pytest(*arguments, **keywords)))
    thread.start()
    return lambda: thread.join() or runs[0]


@pytest.fixture
def data(tmp_path):
    """The starter set and an own task, where no node can see them."""
    shutil.copytree(ROOT / "pytest_dsbench/data/starter", tmp_path / "data")
    grader = "def grade(output, private):\n    return (output / 'b.txt').read_text() == (private / 'b.txt').read_text()"
    files = {"input/a.txt": "7", "private/b.txt": "7", "grade.py": grader, "solution.sh": "cp input/a.txt output/b.txt"}
    write_task(tmp_path / "data", "copy", files)
    return tmp_path / "data"


def solve(request):
    if "Do copy." in request.prompt and not request.results:
        return PRESETS["shell"](request, "cp input/a.txt output/b.txt")
    return PRESETS["solve"](request)


def test_every_suite_and_a_coding_cli_give_the_local_results(driver, cluster, data, tmp_path):
    (tmp_path / "local").mkdir()
    options = CLI, "--dsbench-workbooks=files", "-k", "pandas-000 or pandas-001 or c90-q01 or seed-sprouting or copy"
    with ApiServer(solve) as server:
        local = Project(tmp_path / "local").pytest(*options, data=data, env=server.env)
    with cluster.network(), ApiServer(solve) as server:
        remote = driver.pytest(*options, RAY, data=data, env=server.env)
    assert Counter(result["suite"] for result in remote.results.values() if result["reward"]) == Counter(
        ["ds1000", "analysis", "modeling", "tasks"]
    )
    assert remote.statuses == local.statuses
    assert all(result["reward"] == local.results[name]["reward"] for name, result in remote.results.items())


def test_a_server_runs_episodes_and_rewards_on_the_nodes(driver, cluster):
    log = driver.write("log", "")
    driver.prefix = [*driver.prefix, "sh", "-c", f'exec "$@" >{log} 2>&1', "sh"]
    with cluster.network():
        process = driver.start("pytest_dsbench.cli", "serve", "--data=starter", "--sandbox=ray", "--port=0")
        try:
            served = Served(process, log)
            assert "Sandbox: ray, at most 40 for agents" in served.log
            with served.client() as client:
                environment = client.environments.get("DS1000")
                with environment.session(split="test", index=0) as session:
                    assert "1.5.3" in session.call_tool("bash", {"command": "pip list"}).blocks[0].text
                    assert session.call_tool("submit", {"code": RIGHT}).reward == 1
            assert not served.sandboxes()
        finally:
            process.terminate()
            process.communicate(timeout=120)
    assert "Traceback" not in log.read_text()


def test_a_node_that_dies_and_one_that_joins_cost_no_task_and_no_turn(driver, cluster):
    names, command, solution = [f"case-{number}" for number in range(6)], marker(), marker()
    has_joined = threading.Event()

    def script(request):
        name, results = case_of(request), request.results
        if name in names[:2]:  # These are being graded when the node dies.
            return call("submit", code=f"import os\nos.system('sleep 25{solution}')\n{RIGHT}")
        if len(results) == 0:
            return call("bash", command=f"echo {name} >>note")
        if len(results) == 1:
            return call("bash", command=f"sleep 25{command}; cat note")
        if len(results) == 2:
            has_joined.wait(600)
            return call("bash", command="cat note")
        return call("submit", code=RIGHT if results[1:] == [f"{name}\n"] * 2 else "result = None")

    with cluster.network(), ModelServer(script) as server:
        options = "--agent=test-model", RAY, "--dsbench-max-seconds=35", "--dsbench-max-sandboxes=8"
        finish = in_background(driver, *options, data=write_problems(driver, names), env=server.env)
        node = cluster.nodes["node1"]
        wait_for(lambda: all(set(processes_with(text)) & set(node.processes()) for text in (command, solution)), 600)
        node.unplug()
        node.kill()
        cluster.add("node3")
        has_joined.set()
        run = finish()
    assert list(run.statuses.values()) == ["passed"] * 6
    assert Counter(map(case_of, server.requests)) == dict(zip(names, [1, 1, 4, 4, 4, 4], strict=True))
    assert "the node node1 (10.77.0.2) has left" in run.output
    assert list(cluster.nodes["node3"].cache.glob("environments/python-*"))


@pytest.mark.parametrize(
    ("agent", "loss"),
    [
        ("claude-code:claude-sonnet-5-5", "sandbox"),
        ("gemini-cli:gemini-3.1-pro-preview", "sandbox"),
        ("mini-swe-agent:gpt-5.5", "sandbox"),
        ("codex:gpt-6.1-sol", "node"),
    ],
)
def test_a_cli_that_is_lost_goes_on_elsewhere_and_buys_no_turn_again(driver, cluster, tmp_path, agent, loss):
    (tmp_path / "local").mkdir()
    with ApiServer(solve) as server:  # This installs it, which the cluster's network could not.
        assert Project(tmp_path / "local").pytest(f"--agent={agent}", "-k", "pandas-000", env=server.env).code == 0
    text = marker()
    commands = [f"date +%N; printf %s {shlex.quote(RIGHT)} >draft", f"sleep 6{text}", "cp draft answer.txt"]

    def script(request):
        done = len(request.results)
        return PRESETS["shell"](request, commands[done]) if done < len(commands) else PRESETS["solve"](request)

    with cluster.network(), ApiServer(script) as server:
        options = f"--agent={agent}", RAY, "-k", "pandas-000", "--dsbench-max-turns=5"
        finish = in_background(driver, *options, env=server.env)
        node = busy_node(cluster, text)
        if loss == "node":
            node.kill()
        else:
            for worker in set(processes_with("<dsbench>/")) & set(node.processes()):
                with suppress(ProcessLookupError):
                    os.kill(worker, signal.SIGKILL)
        run = finish()
    [result] = run.results.values()
    assert [len(request.results) for request in server.requests] == [0, 1, 2, 3]
    assert (result["status"], result["turns"], result["details"].get("turns_lost_with_node")) == ("passed", 4, None)
    assert {name: result["usage"][name] for name in billed_tokens(server)} == billed_tokens(server)
    events = json.loads((run.folder / "tasks/ds1000/pandas-000/episode.json").read_text())["transcript"]
    assert sum("starts again" in event.get("text", "") for event in events) == 1
    assert sum(event["kind"] == "model" for event in events) == 4


FOLLOW = """
import sys, time, pytest_dsbench
with pytest_dsbench.Bench(data="starter", sandbox="ray") as bench:
    bench.backend()
    for size in (1, 2):
        while bench.pools.graders.size != size:
            time.sleep(0.1)
        print("graders", size, flush=True)
"""


def test_the_limits_follow_a_node_that_joins(driver, cluster):
    driver.write("follow.py", FOLLOW)
    process = driver.start("follow")
    try:
        assert "graders 1\n" in iter(process.stdout.readline, "")
        cluster.add("landlocked", env={"DSBENCH_NODE_SANDBOX": "landlock"})
        assert "graders 2\n" in process.communicate(timeout=300)[0]
    finally:
        process.kill()


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_a_driver_that_is_killed_leaves_no_sandbox_and_no_gold(driver, cluster, number):
    text = marker()
    grader = f"import os\ndef grade(private):\n    os.system('setsid sleep 900{text} & sleep 900{text}')"
    write_task(driver.path / "data", "slow", {"private/gold.txt": "7", "grade.py": grader, "solution.sh": "echo 7"})
    options = "--agent=reference", RAY, "--dsbench-data=data", "--dsbench-out=run", "--dsbench-epochs=4"
    process = driver.start("pytest", *options, "--dsbench-graders=4")
    live = [node for node in cluster.nodes.values() if node.process.poll() is None]
    try:
        wait_for(lambda: all(set(processes_with(text)) & set(node.processes()) for node in live), 600)
        assert list(cluster.folder.glob("*/cache/inputs/**/gold.txt"))
        process.send_signal(number)
        output = process.communicate(timeout=120)[0]
    finally:
        process.kill()
    if number == signal.SIGTERM:
        assert (process.returncode, (driver.path / "run/summary.md").exists()) == (2, True), output
    workers = "<dsbench>/"
    wait_for(lambda: not {*processes_with(text), *processes_with(workers)} & {p for n in live for p in n.processes()})
    wait_for(lambda: not list(cluster.folder.glob("*/cache/inputs/**/gold.txt")))
    assert not list(cluster.folder.glob("*/tmp/dsbench-sandbox-*"))


def test_unfit_nodes_are_named_and_left_out(driver, cluster):
    other = cluster.folder / "other-release"
    shutil.copytree(ROOT / "pytest_dsbench", other / "pytest_dsbench", ignore=shutil.ignore_patterns("__pycache__"))
    with Path(other, "pytest_dsbench/sandbox/bwrap.py").open("a") as file:
        file.write("# Changed.\n")
    cluster.add("open", cpus=8, env={"DSBENCH_NODE_SANDBOX": "none"})
    cluster.add("older", cpus=8, env={"PYTHONPATH": str(other)})
    doctor = driver.dsbench("doctor", "--sandbox=ray", "--data=starter")
    lines = {line.split()[2]: line for line in doctor.output.splitlines() if line[5:].startswith("node ")}
    assert doctor.code == 0
    assert "works on 2 of 4 nodes" in doctor.output
    assert lines["open"].startswith("NO") and "does not isolate" in lines["open"]  # noqa: PT018
    assert lines["older"].startswith("NO") and "Install the same" in lines["older"]  # noqa: PT018
    assert lines["landlocked"].startswith("ok") and "landlock, 1 CPUs" in lines["landlocked"]  # noqa: PT018

    run = driver.pytest("--agent=reference", RAY, "-k", "pandas")
    assert set(run.statuses.values()) == {"passed"}
    assert all(text in run.output for text in ("2 graders", "the node open (", "the node older (", "is left out"))
    assert not [path for name in ("open", "older") for path in cluster.nodes[name].cache.glob("environments/python-*")]

    assert "removed the copies of inputs" in cluster.nodes["landlocked"].run(
        f"{Path(sys.executable).with_name('dsbench')} clean"
    )
