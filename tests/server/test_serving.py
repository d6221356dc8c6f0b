"""The protocol, its refusals and the life of sandboxes, with the real client and real sandboxes."""

import os
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from aiohttp import ClientResponseError
from openreward.api._session.http import AuthenticationError
from openreward.api.errors import ToolCallError, ToolFailed
from serving import alive, serve

from pytest_dsbench import Bench
from support import wait_for

RIGHT = {"code": "result = df.groupby('branch')['days'].sum()"}
TOKEN = "a-token-for-this-test"
# Records and stops whatever the server's Python would send to any address.
WATCH = """
import sys

def watch(event, arguments):
    if event in ("socket.connect", "socket.sendto", "socket.getaddrinfo", "socket.gethostbyname", "urllib.Request"):
        print("OUTWARD", event, arguments, file=sys.stderr, flush=True)
        raise OSError("stopped by the test")

sys.addaudithook(watch)
print("watching", file=sys.stderr)
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("watch")
    (folder / "sitecustomize.py").write_text(WATCH)
    # Without bubblewrap, `auto` would look for Docker's socket, and the watch allows no socket at all.
    level = "bwrap" if Bench(data="starter").backend().name == "bwrap" else "landlock"
    options = (f"--sandbox={level}", "--max-turns=5", "--max-tool-output=100000")
    with serve("ds1000", *options, env={"PYTHONPATH": str(folder)}) as served:
        yield served


@pytest.fixture(scope="module")
def small():
    """One sandbox, little patience and a token."""
    options = ("--max-sandboxes=1", "--graders=1", "--max-wait=4", "--idle-timeout=2")
    with serve("ds1000", *options, env={"DSBENCH_TOKEN": TOKEN}) as served:
        yield served


@pytest.fixture
def ds1000(server):
    with server.client() as client:
        yield client.environments.get("DS1000")


def first(environment):
    return environment.session(split="test", index=0)


def bash(session, command):
    return session.call_tool("bash", {"command": command}).blocks[0].text


class Raw:
    """A client that sends no pings and never says goodbye."""

    def __init__(self, served, name):
        self.send = lambda path, **keywords: served.request(
            "POST", path, name, {"Authorization": f"Bearer {TOKEN}"}, **keywords
        )
        assert self.send("/create", json={"task_spec": {"id": "pandas-000"}}).ok

    def call(self, tool, stream=False, **arguments):
        return self.send("/ds1000/call", json={"name": tool, "input": arguments}, stream=stream)


def running(served, command):
    return [pid for pid, line in served.commands().items() if line == command]


def test_an_episode_has_a_reward_on_its_final_call_alone(ds1000):
    with first(ds1000) as session:
        step = session.call_tool("bash", {"command": "echo error: only output; echo kept > note"})
        assert (step.blocks[0].text, step.reward, step.finished) == ("error: only output\n", None, False)
        assert bash(session, "cat note") == "kept\n"
        with first(ds1000) as other:
            assert "No such file" in bash(other, "cat note")
        end = session.call_tool("submit", RIGHT)
    assert (end.reward, end.finished, end.metadata) == (1, True, {"status": "passed"})


def test_the_final_call_shows_nothing_that_the_grader_saw(ds1000):
    with first(ds1000) as session:
        end = session.call_tool("submit", {"code": "print('seen'); raise ValueError('seen \\ud83d')"})
    assert (end.reward, end.finished, end.metadata) == (0, True, {"status": "runtime_error"})
    assert [block.text for block in end.blocks] == ["Submitted. The episode is over."]


def test_long_output_arrives_unchanged(ds1000):
    with first(ds1000) as session:
        assert bash(session, "python -c \"print(' ' * 20000 + '\\xa0' * 9000)\"") == " " * 20000 + "\xa0" * 9000 + "\n"


def test_a_limit_is_reward_0_and_malformed_calls_count_towards_it(ds1000):
    with first(ds1000) as session:
        for _ in range(5):
            with pytest.raises(ToolCallError):
                session.call_tool("bash", {})
        end = session.call_tool("submit", RIGHT)
    assert (end.reward, end.finished, end.metadata) == (0, True, {"status": "turn_limit"})
    assert "5 tool calls" in end.blocks[0].text


def test_bad_calls_are_refused_and_the_episode_goes_on(ds1000):
    with first(ds1000) as session:
        for tool, arguments, complaint in [
            ("teardown", {}, "not_found: there is no tool 'teardown'; the tools are bash, submit"),
            ("submit", {}, "input_validation: submit needs the argument 'code'"),
            ("submit", {"code": ["x"]}, "input_validation: .* must be of type string"),
            ("bash", {"self": "x"}, "input_validation: bash has no argument 'self'"),
            ("submit", {"code": "#" * 1_000_001}, "input_validation: .* at most 1,000,000 characters"),
        ]:
            with pytest.raises(ToolCallError, match=complaint):
                session.call_tool(tool, arguments)
        with pytest.raises(ClientResponseError, match=r"413.*The limit is 4 MiB"):
            session.call_tool("bash", {"command": "#" * 20_000_000})
        assert session.call_tool("submit", RIGHT).reward == 1


def test_only_one_of_many_submissions_is_graded(ds1000):
    def submit(_):
        try:
            return session.call_tool("submit", RIGHT).reward
        except ToolCallError as refusal:
            return refusal.reason

    with first(ds1000) as session, ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(submit, range(4)), key=str) == [1, *["episode_finished"] * 3]
        with pytest.raises(ToolCallError, match="the episode is over"):
            bash(session, "true")


@pytest.mark.parametrize(
    ("path", "body", "status", "complaint"),
    [
        (
            "/create",
            '{"task_spec": {"id": "panda-000"}}',
            404,
            "DS1000 has no task panda-000. Did you mean pandas-000?",
        ),
        ("/create", '{"task_spec": {"id": "\\ud83d"}}', 404, "has no task"),
        ("/create", '{"task_spec": {"id": [1]}}', 400, "needs an id"),
        ("/create", '{"split": "test", "index": 1000}', 400, "Invalid index"),
        ("/create", '{"split": "train", "index": 0}', 400, "Invalid split"),
        ("/create", '{"split": "test", "index": 0, "env_name": "x"}', 404, "no environment x. Use DS1000."),
        ("/create", '{"split": "test", "index": 0, "toolset_name": "codex"}', 400, "no toolset"),
        ("/create", '{"task_spec": 3}', 422, "task_spec"),
        ("/create", "{", 400, "not a JSON object"),
        pytest.param("/create", "[" * 100_000, 400, "not a JSON object", id="deep"),
        ("/ds1000/tasks", '{"split": NaN}', 422, "split"),
        ("/ds1000/call", '{"name": "bash", "input": {}}', 404, "not found"),
        ("/other/tasks", '{"split": "test"}', 404, "no environment other"),
    ],
)
def test_bad_requests_are_refused(server, path, body, status, complaint):
    reply = server.request("POST", path, "refused", data=body)
    assert (reply.status_code, complaint in reply.json()["detail"]) == (status, True), reply.text


def test_malformed_and_endless_calls_leave_the_session_whole(server):
    client = Raw(server, "malformed")
    for body in ('{"name": "bash", "input": ', '{"name": "bash", "input": "ls"}', '{"input": {}}'):
        reply = client.send("/ds1000/call", data=body)
        assert (reply.status_code, "malformed" in reply.text) == (422, True)
    assert client.send("/ds1000/call", data=(b" " * 100_000 for _ in range(50))).status_code == 413
    assert '"reward":1.0' in client.call("submit", **RIGHT).text


def test_an_unknown_environment_is_not_taken_for_the_first(server):
    with server.client() as client, pytest.raises(ClientResponseError, match="no environment DSBenchModeling"):
        client.environments.get("DSBenchModeling").list_tasks("test")


def test_without_a_token_only_local_names_are_answered(server):
    for host, status in {"localhost:1": 200, "[::1]:1": 200, "page.example": 403, "127.0.0.1.example": 403}.items():
        assert server.request("GET", "/list_environments", headers={"Host": host}).status_code == status


def test_a_lost_sandbox_is_an_error_and_no_reward_follows(server):
    client = Raw(server, "lost")
    assert server.request("GET", "/ds1000/prompt", "lost").ok
    before = set(server.commands())
    assert '"ok":true' in client.call("bash", command="true").text
    for pid in set(server.commands()) - before:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    reply = client.call("bash", command="true").text
    assert ("event: error" in reply, "sandbox_error" in reply, "reward" in reply) == (True, True, False)
    assert "episode_finished" in client.call("submit", **RIGHT).text


def test_the_server_makes_no_outward_call(server, ds1000):
    with first(ds1000) as session:
        assert session.call_tool("submit", RIGHT).reward == 1
    assert "watching" in server.log
    assert "OUTWARD" not in server.log


def test_a_token_is_required_once_it_is_set(small):
    for token in (None, "wrong"):
        with small.client(token) as client, pytest.raises(AuthenticationError, match="token is missing or wrong"):
            client.environments.get("DS1000").list_tasks("test")
    assert small.request("POST", "/ping", headers={"X-API-Key": "\xe9"}).status_code == 401
    assert small.request("GET", "/health").ok
    with small.client(TOKEN) as client, first(client.environments.get("DS1000")) as session:
        assert session.call_tool("submit", RIGHT).reward == 1
    assert TOKEN not in small.log


def test_sandboxes_are_limited_and_a_long_wait_is_an_error(small):
    holder = Raw(small, "holder")
    with ThreadPoolExecutor() as pool, small.client(TOKEN) as client:
        ds1000 = client.environments.get("DS1000")
        held = pool.submit(holder.call, "bash", command="sleep 71")
        [sleeper] = wait_for(lambda: running(small, "sleep 71"))
        with first(ds1000) as session:
            assert session.call_tool("submit", RIGHT).reward == 1  # It needs no sandbox of its own.
        with first(ds1000) as session, pytest.raises(ToolFailed, match="all 1 sandboxes stayed in use for 4 seconds"):
            bash(session, "true")
        assert alive([sleeper]), "an open request must keep its session past the idle timeout"
        with first(ds1000) as session:
            queued = pool.submit(bash, session, "echo my turn")
            assert holder.send("/delete").ok
            assert queued.result() == "my turn\n"
        assert "the session was ended" in held.result().text
        assert not alive([sleeper])


def test_a_sandbox_is_freed_by_the_final_call(small):
    client = Raw(small, "finishing")
    client.call("bash", command="true")
    assert len(small.sandboxes()) == 2
    client.call("submit", **RIGHT)
    assert len(small.sandboxes()) == 1  # The grader's.


def test_a_client_that_vanishes_during_a_command_loses_its_sandbox(small):
    client = Raw(small, "vanishing")
    with client.call("bash", command="sleep 72", stream=True):
        sleepers = wait_for(lambda: running(small, "sleep 72"))
    wait_for(lambda: not alive(sleepers) and len(small.sandboxes()) == 1, 30)
    assert client.send("/ping").status_code == 404
    assert "next" in Raw(small, "next").call("bash", command="echo next").text


@pytest.mark.slow
def test_only_calls_use_up_the_time_and_a_signal_frees_all():
    with serve("ds1000", "--max-seconds=3") as served, served.client() as client:
        ds1000 = client.environments.get("DS1000")
        with first(ds1000) as session:
            bash(session, "true")
            assert len(served.sandboxes()) == 2
            time.sleep(3.5)  # The policy thinks.
            assert not session.call_tool("bash", {"command": "sleep 3.5"}).finished
            end = session.call_tool("submit", RIGHT)
            wait_for(lambda: len(served.sandboxes()) == 1)
        assert (end.reward, end.metadata) == (0, {"status": "timeout"})

        with (
            Raw(served, "command").call("bash", command="sleep 73", stream=True),
            Raw(served, "grading").call("submit", code="import time; time.sleep(100)", stream=True),
        ):
            wait_for(lambda: running(served, "sleep 73"))
            processes = served.commands()
            served.process.send_signal(signal.SIGINT)
            served.process.wait(30)
        wait_for(lambda: not alive(processes), 30)
        assert "Traceback" not in served.log


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["--host=0.0.0.0"], "--host=0.0.0.0 needs a token"),
        (["--host="], "needs a token"),
        (["--network"], "--network needs a token"),
        (["ds100"], "Did you mean ds1000?"),
        (["--max-sandboxes=0"], "give a whole number above 0"),
        ([], "Cannot listen on 127.0.0.1"),
    ],
)
def test_bad_options_stop_the_command(arguments, complaint, capsys, monkeypatch):
    from pytest_dsbench.cli import main

    monkeypatch.delenv("DSBENCH_TOKEN", raising=False)
    # The port is taken, so that a broken check could not start a server.
    with socket.create_server(("127.0.0.1", 0)) as taken:
        try:
            status = main(["serve", "--data=starter", f"--port={taken.getsockname()[1]}", *arguments])
        except SystemExit as stop:
            status = stop.code
    assert (status, complaint in capsys.readouterr().err) == (2, True)


def test_without_the_extra_the_command_says_how_to_get_it():
    program = """
import sys
sys.modules.update(openreward=None, fastapi=None, uvicorn=None)
from pytest_dsbench.cli import main
sys.exit(main(["serve"]))
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.returncode, "pip install '.[serve]'" in done.stderr) == (2, True)
