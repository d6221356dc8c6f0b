"""Workers with their own folders, variables and caches."""

import getpass
import os
import shutil
import socket
import subprocess
import sys

import pytest
from runs.kit import calls, verdicts, wait_for, write_agent, write_quiz

from pytest_dsbench.core.settings import cache_dir
from support import Project


def host(project, name):
    """Another machine's copy of the project."""
    other = Project(project.path / name)
    write_quiz(other)
    write_agent(other)
    return other


@pytest.fixture
def ssh(tmp_path):
    """The arguments that reach an sshd of this test's own, on loopback."""
    home = tmp_path / "sshd"
    home.mkdir()
    for key in ("host", "user"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", home / key], check=True)
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    (home / "server").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {home}/host\nAuthorizedKeysFile {home}/user.pub\nPidFile {home}/pid\n"
        "StrictModes no\nPasswordAuthentication no\nKbdInteractiveAuthentication no\nUsePAM yes\n"
    )
    (home / "known").write_text(f"[127.0.0.1]:{port} {(home / 'host.pub').read_text()}")
    (home / "client").write_text(
        f"Host box\nHostName 127.0.0.1\nPort {port}\nUser {getpass.getuser()}\nIdentityFile {home}/user\n"
        f"IdentitiesOnly yes\nIdentityAgent none\nUserKnownHostsFile {home}/known\nBatchMode yes\n"
    )
    if os.geteuid() == 0:
        os.makedirs("/run/sshd", exist_ok=True)  # As root, sshd insists on it.
    server = subprocess.Popen([shutil.which("sshd") or "/usr/sbin/sshd", "-D", "-e", "-f", home / "server"])
    try:
        wait_for(lambda: (home / "pid").exists() or server.poll() is not None)
        assert server.poll() is None
        yield f"ssh=-F {home}/client box//python={sys.executable}"
    finally:
        server.terminate()
        server.wait()


@pytest.mark.slow
def test_two_ssh_workers_equal_the_single_run(quiz, ssh):
    hosts = [host(quiz, name) for name in ("one", "two")]
    for project in (quiz, *hosts):
        project.write(
            "agents/solver.py",
            "def agent(episode):\n"
            "    with open('calls', 'a') as file: file.write(episode.task.id + '\\n')\n"
            "    return episode.call('bash', command='echo result = 1') if episode.task.suite == 'ds1000' else 'C'\n",
        )
    selection = ("--agent=solver", "-k", "analysis or numpy")
    single = quiz.pytest(*selection)
    (quiz.path / "calls").unlink()
    for other in hosts:
        # Only the environments are shared, because building them takes minutes.
        (other.path / "cache").mkdir()
        (other.path / "cache/environments").symlink_to(cache_dir() / "environments")
    specs = [f"--tx={ssh}//chdir={other.path}//env:DSBENCH_CACHE={other.path}/cache" for other in hosts]

    run = quiz.pytest(*selection, *specs, env={"DSBENCH_CACHE": str(quiz.path / "unused")})
    assert verdicts(run.folder) == verdicts(single.folder)
    assert len(list(run.folder.glob("tasks/*/*/episode.json"))) == len(run.results) == 13
    assert "echo result = 1" in (run.folder / "tasks/ds1000/numpy-007/episode.json").read_text()
    assert not calls(quiz)
    assert all(calls(other) for other in hosts)
    assert not (quiz.path / "unused/environments").exists(), "a controller that runs no task builds nothing"


def test_a_host_may_keep_its_data_elsewhere(quiz, unbroken):
    other = host(quiz, "other")
    (other.path / "quiz").rename(other.path / "copy")
    run = quiz.pytest("--agent=solver", f"--tx=popen//chdir={other.path}//env:DSBENCH_DATA=copy", data="quiz")
    assert verdicts(run.folder) == unbroken
    assert (len(calls(other)), calls(quiz)) == (24, [])


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda other: write_agent(other, before="number += 1"), "would score differently:\n  agent.identity is"),
        (lambda other: shutil.rmtree(other.path / "quiz"), "On worker gw0: The data folder"),
    ],
    ids=["other-agent", "no-data"],
)
def test_a_host_that_is_not_ready_stops_the_run_with_one_message(quiz, spoil, message):
    spoil(other := host(quiz, "other"))
    run = quiz.pytest("--agent=solver", f"--tx=popen//chdir={other.path}", data="quiz")
    assert (run.code, run.output.count(message)) == (pytest.ExitCode.USAGE_ERROR, 1)
    assert "Traceback" not in run.output
    assert not calls(other)
