"""The short form: the contract and an own task on a head and two nodes, which share no cache and no data."""

import hashlib
import os
import subprocess
import sys
import threading
import zipfile
from contextlib import contextmanager, suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from model_server import KEY, ModelServer, call
from ray_cluster import HEAD, INDEX_PORT
from task_folders import write_task

from pytest_dsbench.suites.ds1000.libraries import BASE
from support import ROOT

LAYERS = [BASE]
GOLD = "gold-5d1f0c"


@pytest.mark.slow
def test_the_contract_and_what_a_cluster_adds(driver, cluster, tmp_path):
    env = {"DSBENCH_TEST_LEVEL": "ray", "DSBENCH_TEST_CLUSTER": str(cluster.folder), "DSBENCH_RAY_WAIT": "1"}
    files = "tests/sandbox/test_contract.py", "tests/cluster/on_driver.py"
    options = "-q", "-rs", "--tb=short", "-p", "no:cacheprovider", f"--basetemp={tmp_path}/inner"
    process = driver.start("pytest", *options, *files, env=env | {"OPENAI_API_KEY": KEY}, cwd=ROOT)
    output = process.communicate(timeout=3600)[0]
    assert process.returncode == 0, output
    assert "skipped" not in output


@contextmanager
def package_index(folder):
    """Serves one small package on the cluster's network. Gives the list of those who download it."""
    wheel = folder / "simple/tiny/tiny-1.0-py3-none-any.whl"
    wheel.parent.mkdir(parents=True)
    about = {"METADATA": "Name: tiny\nVersion: 1.0\nMetadata-Version: 2.1", "WHEEL": "Wheel-Version: 1.0", "RECORD": ""}
    with zipfile.ZipFile(wheel, "w") as archive:
        for name, text in {"tiny.py": "TIMES = 6", **{f"tiny-1.0.dist-info/{k}": v for k, v in about.items()}}.items():
            archive.writestr(zipfile.ZipInfo(name), text + "\n" * bool(text))
    link = f"{wheel.name}#sha256={hashlib.sha256(wheel.read_bytes()).hexdigest()}"
    (wheel.parent / "index.html").write_text(f'<a href="{link}">{wheel.name}</a>')
    downloaders = set()

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            if self.path.endswith(".whl"):
                downloaders.add(self.client_address[0])

    with ThreadingHTTPServer((HEAD, INDEX_PORT), partial(Handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield downloaders
        server.shutdown()


def holders_of(text, node):
    """The files on a node, and the variables and command lines of its processes, that hold ``text``."""
    found = subprocess.run(["grep", "-rlsF", "--exclude-dir=environments", text, node.folder], capture_output=True)
    holders = found.stdout.decode().split()
    for path in (Path(f"/proc/{pid}/{part}") for pid in node.processes() for part in ("environ", "cmdline")):
        with suppress(OSError):
            if text.encode() in path.read_bytes():
                holders.append(path)
    return holders


@pytest.mark.slow
def test_an_own_task_leaves_no_key_and_no_gold_on_a_node(driver, cluster):
    grader = (
        "def grade(answer, private):\n    import tiny\n    return answer == (private / 'gold').read_text().split()[1]"
    )
    files = {"input/n.txt": "7", "private/gold": f"{GOLD} 42", "task.yaml": "packages: [tiny]", "grade.py": grader}
    write_task(driver.path / "data", "times", files)
    nodes, leaks = cluster.nodes.values(), []

    def solve(request):
        if not request.results:
            return call(
                "bash", command="python -c \"import tiny; print(tiny.TIMES * int(open('input/n.txt').read()))\""
            )
        leaks.extend(holder for node in nodes for holder in holders_of(KEY, node))
        return call("answer", answer=request.results[0].strip())

    env = {"DSBENCH_CACHE": str(driver.path / "cache"), "UV_DEFAULT_INDEX": f"http://{HEAD}:{INDEX_PORT}/simple"}
    with cluster.network(), package_index(driver.path) as downloaders, ModelServer(solve) as server:
        options = "--agent=test-model", "--dsbench-sandbox=ray", "--dsbench-epochs=4"
        run = driver.pytest(*options, data="data", env=server.env | env | {"UV_NO_CACHE": "1"})
    assert list(run.statuses.values()) == ["passed"] * 4
    assert not leaks
    for node in nodes:
        assert run.output.count(f"{node.name} ({node.address}): building the tasks-own") == 1
        assert node.address in downloaders
        assert not holders_of(KEY, node) + holders_of(GOLD, node)
        assert len(list(node.cache.glob("inputs/**/n.txt"))) == 1
    assert not list((driver.path / "cache").glob("environments/*"))


@pytest.mark.parametrize(
    ("address", "cause"),
    [
        ("", "set RAY_ADDRESS"),
        ("ray://head:10001", "without a scheme"),
        ("head", "must be HOST:PORT"),
        ("127.0.0.1:6379", "no Ray cluster answers"),
    ],
)
def test_a_wrong_address_gets_a_message(address, cause):
    if os.geteuid():
        pytest.skip("needs root, for network namespaces")
    code = "from pytest_dsbench.sandbox.cluster.connection import connect; connect()"
    env = {**os.environ, "RAY_ADDRESS": address, "RAY_USAGE_STATS_ENABLED": "0"}
    done = subprocess.run(["unshare", "--net", sys.executable, "-c", code], env=env, capture_output=True, text=True)
    assert cause in done.stderr.splitlines()[-1]
