"""Whole runs on each level, and what is left when they are cut short."""

import os
import secrets
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path
from tempfile import gettempdir, mkdtemp

import pytest

from pytest_dsbench import Bench
from pytest_dsbench.core.errors import SandboxError
from pytest_dsbench.sandbox.docker import OWNER_LABEL
from pytest_dsbench.sandbox.owner import is_gone
from support import DATA, SHARED, Run, level_options, level_settings, processes_with, properties, wait_for

SLEEPER = """
import os, pathlib
def agent(episode):
    if episode.task.id == "pandas-001":
        pathlib.Path("pid").write_text(str(os.getpid()))
        pathlib.Path("owner").write_text(__import__("pytest_dsbench.sandbox.owner").sandbox.owner.this_owner())
        episode.call("bash", command="exec sleep {marker}")
    return "result = df.groupby('branch')['days'].sum()"
"""


def containers(owner=None, host=None):
    import docker

    with closing(docker.DockerClient(host) if host else docker.from_env()) as client:
        return client.api.containers(all=True, filters={"label": OWNER_LABEL + (f"={owner}" if owner else "")})


def start_sleeper(project, *options, env=None):
    """A run whose second task sleeps in its sandbox."""
    marker = f"600.{secrets.randbelow(10**9)}"
    project.write("sleeper.py", SLEEPER.format(marker=marker))
    options = ("--dsbench-data=starter", "--dsbench-out=run", "-k", "pandas-000 or pandas-001", *options)
    process = project.start("pytest", "--agent=sleeper.py", *options, env=env)
    wait_for(lambda: processes_with(f"sleep\0{marker}") or process.poll() is not None, 900)
    assert process.poll() is None, process.communicate()[0]
    return process, marker


def finish(project, process):
    output = process.communicate(timeout=300)[0]
    print(output)
    return Run(process.returncode, output, project.path / "run")


def assert_nothing_is_left(project, level, marker):
    owner = (project.path / "owner").read_text()
    wait_for(lambda: not processes_with(marker) and not list(Path(gettempdir()).glob(f"*{owner}*")))
    if level == "docker":
        wait_for(lambda: not containers(owner))


@pytest.mark.slow
def test_the_starter_set_passes(project, level):
    run = project.pytest("--agent=reference", *level_options(level))
    assert (run.code, properties(run.junit)["sandbox"]) == (0, level)
    assert {result["suite"] for result in run.results.values()} == {"ds1000", "analysis", "modeling"}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda number: number.name)
@pytest.mark.slow
def test_an_ended_run_leaves_nothing_and_spares_another(project, level, number):
    with Bench(data="starter", **level_settings(level)) as bench:
        task = bench.tasks("ds1000")[0]
        bench.prepare([task])
        with closing(bench.sandbox(task)) as neighbour:
            neighbour.write("note", b"still here")
            process, marker = start_sleeper(project, *level_options(level))
            process.send_signal(number)
            finish(project, process)
            assert_nothing_is_left(project, level, marker)
            assert neighbour.run("cat note").output == "still here"


@pytest.mark.slow
def test_a_killed_worker_is_an_error_and_its_sandbox_is_gone(project, level):
    process, marker = start_sleeper(project, "-n", "2", *level_options(level))
    os.kill(int((project.path / "pid").read_text()), signal.SIGKILL)
    run = finish(project, process)
    assert run.statuses == {"pandas-000": "passed", "pandas-001": "worker_lost"}
    assert (run.junit.get("tests"), run.junit.get("errors")) == ("2", "1")
    assert_nothing_is_left(project, level, marker)


def test_a_run_whose_first_sandboxes_start_at_once_is_not_taken_for_ended():
    script = """
import gc
from concurrent.futures import ThreadPoolExecutor
from pytest_dsbench.sandbox.owner import this_owner
with ThreadPoolExecutor(16) as threads:
    owners = list(threads.map(lambda _: this_owner(), range(16)))
gc.collect()
print(*owners, flush=True)
input()
"""
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as run:
        owners = run.stdout.readline().decode().split()
        assert [is_gone(owner) for owner in owners] == [False] * 16
        run.communicate(b"\n")
    assert is_gone(owners[0])


def test_threads_that_start_at_once_share_one_backend():
    with Bench(data="starter") as bench, ThreadPoolExecutor(8) as threads:
        assert len(set(threads.map(lambda _: bench.backend(), range(8)))) == 1


def test_closing_from_another_thread_stops_a_command(level):
    marker = f"600.{secrets.randbelow(10**9)}"
    with Bench(data="starter", **level_settings(level)) as bench:
        task = bench.tasks("ds1000")[0]
        bench.prepare([task])
        sandbox = bench.sandbox(task)
        threading.Thread(target=lambda: wait_for(lambda: processes_with(marker)) and sandbox.close()).start()
        with pytest.raises(SandboxError):
            sandbox.run(f"sleep {marker}")
    wait_for(lambda: not processes_with(marker))


@pytest.fixture
def remote_engine():
    """The engine behind a loopback port, where the product cannot assume shared files."""

    def copy(source, target):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)

    def relay(near):
        with near, socket.socket(socket.AF_UNIX) as far:
            far.connect(os.environ.get("DOCKER_HOST", "/var/run/docker.sock").removeprefix("unix://"))
            threading.Thread(target=copy, args=(near, far), daemon=True).start()
            copy(far, near)

    def accept():
        with suppress(OSError):
            while True:
                threading.Thread(target=relay, args=(listener.accept()[0],), daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        yield f"tcp://127.0.0.1:{listener.getsockname()[1]}"
        listener.shutdown(socket.SHUT_RDWR)


@pytest.mark.docker
@pytest.mark.shared
def test_a_sample_of_each_real_suite_runs_on_a_remote_engine(project, remote_engine):
    options = {"data": DATA, "env": {"DOCKER_HOST": remote_engine}}
    sample = "pandas-00 or numpy-30 or matplotlib-519 or scipy-720 or sklearn-819 or c32-q0"
    assert project.pytest("--agent=reference", "-k", sample, *level_options("docker"), **options).code == 0

    project.write(
        "looks.py",
        """
        def agent(episode):
            assert "exit code 1" in episode.call("bash", command="touch input/x")
            if episode.task.suite == "analysis":
                look = "import glob, openpyxl; print(len(openpyxl.load_workbook(glob.glob('input/*.xlsx')[0]).sheetnames) > 0)"
                assert episode.call("bash", command=f'python -c "{look}"').endswith("True\\n")
                return "The answer is Z."
            fit = "import lightgbm, pandas; t = pandas.read_csv('input/test.csv'); t['Survived'] = (t.Sex == 'female') * 1"
            episode.call("bash", command=f'''python -c "{fit}; t[['PassengerId', 'Survived']].to_csv('s.csv', index=False)"''')
            episode.call("answer", path_to_submission="s.csv")
        """,
    )
    ids = ("dsbench/analysis::test_task[c32-q01]", "dsbench/modeling::test_task[titanic]")
    run = project.pytest("--agent=looks.py", "--dsbench-workbooks=files", *ids, *level_options("docker"), **options)
    assert (run.results["c32-q01"]["reward"], run.statuses["titanic"]) == (0, "passed")


@pytest.mark.docker
def test_clean_removes_only_the_containers_of_ended_runs(project):
    import docker

    # In the common cache, it would also remove the environments and folders of tests that run meanwhile.
    project.env["DSBENCH_CACHE"] = str(project.path / "cache")
    script = "from pytest_dsbench.sandbox.owner import this_owner; print(this_owner(), flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with (
        subprocess.Popen([sys.executable, "-c", script], env=project.env, text=True, **pipes) as live_run,
        closing(docker.from_env()) as client,
    ):
        live = live_run.stdout.readline().strip()
        ended = live.partition("-")[0] + "-" + secrets.token_hex(6)
        owners = (ended, live, f"{secrets.token_hex(6)}-elsewhere")
        made = [client.containers.create(os.environ["DSBENCH_TEST_IMAGE"], labels={OWNER_LABEL: o}) for o in owners]
        try:
            assert "freed" in project.dsbench("clean").output
            left = {entry["Id"] for entry in containers()}
            assert [container.id in left for container in made] == [False, True, True]
        finally:
            for container in made[1:]:
                container.remove()


@pytest.mark.docker
@pytest.mark.shared
@pytest.mark.slow
def test_an_engine_that_stops_gives_errors_and_whole_reports(project):
    with Bench(data="starter", **level_settings("docker")) as bench:
        bench.prepare(bench.tasks("ds1000")[:1])
        images = bench.backend().api.images("dsbench-env")
    tag = min((i for i in images if "ds1000-base" in i["Labels"]["dsbench.layers"]), key=lambda i: i["Size"])[
        "RepoTags"
    ][0]
    folder = mkdtemp(prefix="engine", dir="/tmp")
    host, tool = f"unix://{folder}/docker.sock", SHARED / "tools/docker-engine"
    own = {**os.environ, "DOCKER_ENGINE_DIR": folder}
    subprocess.run([tool, "start"], env=own, check=True)
    try:
        copy = f"docker save {tag} {os.environ['DSBENCH_TEST_IMAGE']} | docker -H {host} load"
        subprocess.run(copy, shell=True, check=True)
        process, marker = start_sleeper(project, "-k", "pandas", *level_options("docker"), env={"DOCKER_HOST": host})
        engine = int(Path(folder, "docker.pid").read_text())
        os.kill(engine, signal.SIGTERM)
        run = finish(project, process)
        assert run.statuses == {"pandas-000": "passed", **{f"pandas-00{n}": "sandbox_error" for n in range(1, 7)}}
        assert (run.junit.get("errors"), run.junit.get("failures")) == ("6", "0")
        wait_for(lambda: not processes_with(marker) and not Path(folder, "docker.pid").exists())
        subprocess.run([tool, "start"], env=own, check=True)
        wait_for(lambda: not containers(host=host))
    finally:
        subprocess.run([tool, "stop"], env=own, check=False)
        subprocess.run(["rm", "-rf", "--one-file-system", folder], check=False)


def test_the_host_side_needs_nothing_of_linux():
    script = """
import importlib, os, pkgutil, select, sys, subprocess, asyncio, ssl, filelock, pytest, pytest_dsbench
for name in ("memfd_create", "pidfd_open", "sched_getaffinity", "sched_setaffinity", "O_PATH", "setresuid"):
    vars(os).pop(name, None)
names = [m.name for m in pkgutil.walk_packages(pytest_dsbench.__path__, "pytest_dsbench.")]
for name in names:
    if ".inside" not in name and ".server" not in name:
        importlib.import_module(name)
assert not [name for name in sys.modules if name.endswith(("inside.kernel", "inside.processes"))]
sys.platform = "darwin"
try:
    pytest_dsbench.Bench(data="starter", sandbox="bwrap").backend()
except pytest_dsbench.Outage as problem:
    print(problem)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    assert "use --dsbench-sandbox=docker" in done.stdout, done.stderr
