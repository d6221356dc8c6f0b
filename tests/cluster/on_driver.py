"""Tests that need Ray in their own process. ``test_cluster.py`` runs them on its cluster's network."""

import asyncio
import os
import secrets
import signal
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from types import SimpleNamespace

import pytest
import ray
from named_problems import RIGHT

from pytest_dsbench import Bench, Outage, ToolEnvironments
from pytest_dsbench.core.sandbox import Layer, Limits, SandboxSpec
from pytest_dsbench.engine.pools import PooledSandbox
from pytest_dsbench.sandbox.client import WorkerSandbox
from pytest_dsbench.sandbox.inside.wire import pack
from pytest_dsbench.util.clock import Clock
from pytest_dsbench.util.threads import spawn
from support import processes_with, wait_for

NODES = Path(os.environ["DSBENCH_TEST_CLUSTER"])


@pytest.fixture(scope="module")
def bench():
    with Bench(data="starter", sandbox="ray", max_seconds=100) as bench:
        bench.prepare(bench.tasks("ds1000")[:1])
        yield bench


@pytest.fixture
def sandbox(bench):
    with ExitStack() as stack:
        yield lambda **spec: stack.enter_context(closing(WorkerSandbox(bench.backend, SandboxSpec(**spec))))


def copies(name):
    return sorted(NODES.glob(f"node*/cache/inputs/*/**/{name}"))


def marked_sleep(seconds):
    return f"sleep {seconds}.00{secrets.randbelow(10**9)}"


def sleeper(command):
    def find():
        for pid in processes_with(command.split()[1]):
            with suppress(OSError):
                if Path(f"/proc/{pid}/comm").read_text() == "sleep\n":
                    return pid
        return None

    return wait_for(find)


def actor_above(pid):
    while not Path(f"/proc/{pid}/cmdline").read_bytes().startswith(b"ray::"):
        pid = int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])
    return pid


def test_the_limits_are_the_clusters(bench):
    pools = bench.pools
    assert (pools.cpus, pools.graders.size, pools.sandboxes.size, pools.commands.size) == (2, 2, 40, 5)


def test_a_sandbox_reaches_neither_ray_nor_another_sandbox(sandbox):
    one, other = sandbox(), sandbox()
    one.run("touch mine /tmp/mine /dev/shm/mine")
    ports = [(node["NodeManagerAddress"], node["NodeManagerPort"]) for node in ray.nodes()]
    ports += [("127.0.0.1", port) for _, port in ports] + [os.environ["RAY_ADDRESS"].split(":")]
    ports.append(("127.0.0.1", one.listen()))
    tries = "".join(f"(echo >/dev/tcp/{host}/{port}) 2>/dev/null && echo {host}:{port}\n" for host, port in ports)
    look = f"ls -d {NODES} mine /tmp/mine /dev/shm/mine 2>/dev/null; env | grep ^RAY; grep -l ray[l]et /proc/*/cmdline"
    assert other.run(tries + look).output == ""
    assert one.run(tries).output == "127.0.0.1:%d\n" % ports[-1][1]  # noqa: UP031


def test_a_job_does_not_inherit_the_signals_that_ray_blocks(sandbox):
    masks = sandbox().run("grep -E 'Sig(Blk|Ign)' /proc/self/status").output.split()[1::2]
    assert [int(mask, 16) for mask in masks] == [0, 0]


def test_a_network_and_a_key_are_refused(sandbox, tmp_path):
    key = os.environ["OPENAI_API_KEY"]
    (tmp_path / "settings.py").write_text(f"KEY = {key!r}")
    (tmp_path / ".env.local").write_text(f"OTHER_KEY=1{secrets.token_hex(16)}")
    (tmp_path / ".env.example").write_text("OTHER_API_KEY=your-api-key-goes-here")
    harmless = {"env": {"GIT_SHA": secrets.token_hex(20)}, "inputs": {"agent": tmp_path / ".env.example"}}
    assert sandbox(**harmless).run("echo fine").output == "fine\n"
    for spec, cause in (
        ({"network": True}, "Ray's ports"),
        ({"env": {"A": key}}, "A holds a key"),
        ({"env": {"AZURE_OPENAI_KEY": f"1{secrets.token_hex(16)}"}}, "_KEY holds a key"),
        ({"inputs": {"agent": tmp_path / "settings.py"}}, r"settings\.py holds a key"),
        ({"inputs": {"agent": tmp_path / ".env.local"}}, r"\.env\.local holds a key"),
    ):
        with pytest.raises(Outage, match=cause) as refusal:
            sandbox(**spec).run("true")
        assert refusal.value.fatal
    with pytest.raises(Outage, match="holds a key"):
        sandbox().run(f"agent --key {key}")
    with pytest.raises(Outage, match="Ray's ports"):
        Bench(data="starter", sandbox="ray", network=True).backend()


def test_a_node_receives_an_input_once_and_again_when_it_changes(sandbox, tmp_path):
    folder, data = tmp_path / "tables", secrets.token_bytes(9 << 20)
    (folder / "empty").mkdir(parents=True)
    (folder / "big.bin").write_bytes(data)
    (folder / "big.bin").chmod(0o600)
    (tmp_path / "gold").write_text("gold")
    (folder / "link").symlink_to("../gold")
    shells = [sandbox(inputs={"in": folder}) for _ in range(4)]
    with ThreadPoolExecutor() as threads:
        assert set(threads.map(lambda shell: shell.read("input/in/big.bin", len(data)), shells)) == {data}
    assert shells[0].run("ls input/in; cat input/in/link 2>/dev/null").output == "big.bin\nempty\nlink\n"
    sent = {path: path.stat().st_ino for path in copies("big.bin")}
    assert [path.relative_to(NODES).parts[0] for path in sent] == ["node1", "node2"]
    os.utime(folder / "big.bin", (0, 0))
    sandbox(inputs={"in": folder}).run("true")
    assert {path: path.stat().st_ino for path in copies("big.bin")} == sent

    (folder / "new").write_text("new")
    assert not shells[0].is_alive()  # So a warm grader is replaced.
    assert sandbox(inputs={"in": folder}).read("input/in/new", 9) == b"new"


def test_a_private_input_is_on_a_node_only_while_its_sandbox_lasts(sandbox, tmp_path):
    (tmp_path / "labels.csv").write_text("1")
    shell = sandbox(inputs={"a": tmp_path / "labels.csv"}, private=["a"])
    assert shell.read("input/a", 9) == b"1"
    assert len(copies("labels.csv")) == 1
    shell.close()
    assert not copies("labels.csv")


def test_an_environment_that_no_node_can_build_costs_no_node(bench, sandbox):
    layer = Layer("unreadable", "not a requirement")
    with pytest.raises(Outage, match=r"On the node node\d .* could not be built"):
        bench.backend().prepare([layer], print)
    with pytest.raises(Outage, match="could not be built"):
        sandbox(layers=(layer,)).run("true")
    assert bench.pools.cpus == 2


def test_a_sandbox_that_fits_no_node_gets_a_message(sandbox):
    with pytest.raises(Outage, match=r"(?s)1 CPU and 50,000 MB.*node1 .*6,144 MB.*DSBENCH_RAY_WAIT") as refusal:
        sandbox(limits=Limits(memory_mb=50_000)).run("true")
    assert not refusal.value.fatal


def test_a_full_cluster_queues_off_the_clock_but_not_what_others_wait_for(bench, sandbox):
    half_a_node = {"limits": Limits(cpus=4), "may_wait": True}
    holders = [sandbox(**half_a_node) for _ in range(4)]
    for holder in holders:
        holder.run("true")
    clock = Clock()

    def queue():
        with clock.current():
            return sandbox(**half_a_node).run("echo placed").output, clock.seconds

    queued = spawn(queue)
    environments = ToolEnvironments(bench, "ds1000")
    environment = environments()
    environment.reset(**environments.rows(["pandas-000"])[0])
    assert asyncio.run(environment.bash(command="echo up")) == "up\n"
    asyncio.run(environment.submit(code=RIGHT))
    assert environment.get_reward() == 1
    assert not wait([queued], 3).done
    for holder in holders:
        holder.close()
    output, seconds = queued.result(120)
    assert output == "placed\n"
    assert seconds < 3


@pytest.mark.parametrize("shutdown", [False, True], ids=["killed", "its job killed first"])
def test_an_episode_outlives_its_actor_and_is_not_charged(bench, shutdown, monkeypatch):
    def kill_actor_during_the_pause(seconds):
        os.kill(actor, signal.SIGKILL)
        time.sleep(seconds)

    command = marked_sleep(4)
    with bench.episode("pandas-000") as episode, ThreadPoolExecutor(1) as threads:
        episode.call("bash", command="echo kept >>note")
        episode.sandbox.python("x = 5")
        call = threads.submit(episode.call, "bash", command=f"cat note; exec {command}")
        job = sleeper(command)
        actor = actor_above(job)
        episode.clock.exclude(-200)  # As if the command had run for twice the episode's limit.
        if shutdown:
            # After a job that was killed, the client pauses to see whether its node follows.
            monkeypatch.setattr(
                "pytest_dsbench.sandbox.client.time", SimpleNamespace(sleep=kill_actor_during_the_pause)
            )
            os.kill(job, signal.SIGTERM)
        else:
            os.kill(actor, signal.SIGKILL)
        assert call.result() == "kept\n"
        assert episode.sandbox.python("x").output == "5\n"
        episode.call("submit", code=RIGHT)
        assert bench.grade(episode).status == "passed"


@pytest.mark.parametrize("code", [0, 3])
def test_a_sandbox_that_comes_back_different_is_an_error(sandbox, code):
    shell, command = sandbox(), marked_sleep(60)
    shell.run("true")
    deadline = int(time.time()) + 4
    assert shell.run(f"test $(date +%s) -lt {deadline} && exit {code}").exit_code == code
    with ThreadPoolExecutor(1) as threads:
        call = threads.submit(shell.run, command)
        actor = actor_above(sleeper(command))
        time.sleep(max(0, deadline - time.time()))
        os.kill(actor, signal.SIGKILL)
        with pytest.raises(Outage, match="failed on the next"):
            call.result()


def test_episodes_that_wait_for_a_place_do_not_hold_up_the_commands_of_those_that_have_one(bench):
    def two_commands():
        with closing(PooledSandbox(bench.backend, spec, bench.pools, waits=True)) as shell:
            shell.run("true")
            return shell.run("echo done").output

    spec, count = SandboxSpec(limits=Limits(cpus=4)), 4 + bench.pools.commands.size  # Four fill the cluster.
    started = [spawn(two_commands) for _ in range(count)]
    assert [episode.result(240) for episode in started] == ["done\n"] * count


def test_a_node_whose_actor_hangs_gets_a_new_one(bench, sandbox, monkeypatch):
    shell, command = sandbox(), marked_sleep(5)
    call = spawn(lambda: shell.run(f"echo begun; exec {command}"))
    actor = actor_above(sleeper(command))
    os.kill(actor, signal.SIGSTOP)
    try:
        with monkeypatch.context() as patch:
            patch.setattr("pytest_dsbench.sandbox.cluster.node._CHECK_SECONDS", 0.1)
            shell._link._node.end_if_hung()
        assert call.result(120).output == "begun\n"
    finally:
        with suppress(ProcessLookupError):
            os.kill(actor, signal.SIGKILL)
    wait_for(lambda: bench.pools.cpus == 2)


def test_a_node_that_breaks_its_sandboxes_is_left_out(bench, sandbox, monkeypatch):
    broken, sound = bench.backend().nodes.usable()
    call = broken.call

    def with_a_full_disk(method, *arguments, **options):
        return pack({"broken": "the disk is full"}) if method == "exchange" else call(method, *arguments, **options)

    monkeypatch.setattr(broken, "call", with_a_full_disk)
    for _ in range(12):
        if not broken.problem:
            assert sandbox().run("echo works").output == "works\n"
    assert "the disk is full" in broken.problem
    assert bench.backend().nodes.usable() == [sound]


def test_nothing_stays_reserved(bench):
    backend = bench.backend()
    bench.close()
    with pytest.raises(Outage, match="the run has ended"):
        backend.launch(SandboxSpec(), "")
    wait_for(lambda: ray.available_resources().get("CPU") == 2)
