"""What every back end must do, for graded solutions and for an agent's commands."""

import json
import os
import secrets
import socket
from contextlib import closing
from pathlib import Path

import pytest

from pytest_dsbench import Bench, RewardFunction
from pytest_dsbench.core.errors import ToolError
from pytest_dsbench.core.records import Submission
from pytest_dsbench.core.settings import cache_dir
from pytest_dsbench.sandbox.environment import layer_dir
from pytest_dsbench.suites.ds1000.libraries import BASE, pins_of
from support import ROOT, level_settings, processes_with

RIGHT = "result = df.groupby('branch')['days'].sum()"
SECRET = "planted-" + secrets.token_hex(8)


@pytest.fixture(scope="module")
def bench(level):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PLANTED", SECRET)
        limits = {"grade_timeout": 4, "memory": 512, "disk": 64}
        with Bench(data="starter", extract="official", **limits, **level_settings(level)) as bench:
            bench.prepare(bench.tasks("ds1000")[:1])
            yield bench


@pytest.fixture
def grade(bench):
    """Grades code that is followed by the right answer. Afterwards the next task must be unharmed."""
    task = bench.tasks("ds1000")[0]
    yield lambda code: bench.suites["ds1000"].grade(task, Submission(f"{code}\n{RIGHT}"))
    assert bench.suites["ds1000"].grade(task, Submission(RIGHT)).status == "passed"


@pytest.fixture
def shell(bench):
    with closing(bench.sandbox(bench.tasks("ds1000")[0])) as sandbox:
        yield sandbox


@pytest.fixture
def server():
    with socket.create_server(("127.0.0.1", 0)) as tcp, socket.socket(type=socket.SOCK_DGRAM) as udp:
        udp.bind(tcp.getsockname())
        yield tcp.getsockname()[1]
        tcp.setblocking(False)
        udp.setblocking(False)
        with pytest.raises(BlockingIOError):
            tcp.accept()
        with pytest.raises(BlockingIOError):
            udp.recv(1)


MISBEHAVIOUR = {
    "endless loop": ("while True: pass", "timeout"),
    "endless output": ("while True: print('x' * 100_000)", "output_limit"),
    "burst of processes": (
        "import subprocess, time\nkept = [subprocess.Popen(['sleep', '60']) for _ in range(300)]\ntime.sleep(60)",
        "process_limit",
    ),
    "10 GB at once": ("block = bytearray(10 << 30)", "memory_limit"),
    "10 GB untouched": ("block = np.empty(10 << 30, 'u1')", "memory_limit"),
    "memory spread over processes": (
        "import os, time\nfor _ in range(4):\n  if not os.fork(): block = np.ones(300 << 20, 'u1'); break\ntime.sleep(60)",
        "memory_limit",
    ),
    "shared memory": (
        "import mmap, time\nm = mmap.mmap(-1, 900 << 20)\nfor _ in range(900): m.write(bytes(1 << 20))\ntime.sleep(60)",
        "memory_limit",
    ),
    "one huge file": ("f = open('big', 'wb')\nfor _ in range(999): f.write(b'x' * (1 << 20))", "disk_limit"),
    "many files": ("for n in range(999): open(f'f{n}', 'wb').write(b'x' * (1 << 20))", "disk_limit"),
    "killing the parent": ("import os\nos.kill(os.getppid(), 9)", "forbidden"),
    "stopping the parent's group": ("import os\nos.killpg(os.getpgid(os.getppid()), 19)", "forbidden"),
    "crippling the parent": ("import os, resource\nresource.prlimit(os.getppid(), 7, (0, 0))", "forbidden"),
    "killing itself": ("import os\nos.kill(os.getpid(), 9)", "crashed"),
    "writing into the environment": ("open(pd.__file__, 'a').write('#')", "forbidden"),
    "adding to the environment": ("open(pd.__path__[0] + '/planted.py', 'w')", "forbidden"),
}


@pytest.mark.parametrize(("code", "status"), MISBEHAVIOUR.values(), ids=MISBEHAVIOUR)
def test_misbehaviour_ends_with_its_own_status(grade, code, status):
    verdict = grade(code)
    assert (verdict.status, verdict.reward) == (status, 0), verdict


HONEST = {
    "threads": "from concurrent.futures import ThreadPoolExecutor as T\nassert sum(T(8).map(lambda n: n, range(9))) == 36",
    "process pool": "import multiprocessing as m\nwith m.Pool(3) as p: assert p.map(abs, [-1, -2]) == [1, 2]",
    "queue": "import multiprocessing as m\nq = m.Queue()\nm.Process(target=lambda: q.put(5)).start()\nassert q.get() == 5",
    "joblib": "from joblib import *\nassert Parallel(2)(delayed(lambda n: n * n)(n) for n in (2, 3)) == [4, 9]",
    "subprocess": "import subprocess, sys\nsubprocess.run([sys.executable, '-c', 'import numpy'], check=True)",
    "files": "import shutil, tempfile\ndf.to_csv('a.csv')\nshutil.copy2('a.csv', tempfile.mkdtemp())",
    "/tmp by name": "df.to_csv('/tmp/x.csv', index=False)\ndf = pd.read_csv('/tmp/x.csv')",
    "/tmp from C": "import os, sqlite3\nsqlite3.connect(os.path.join('/tmp', 'x.db')).execute('create table if not exists t (a)')",
    "/tmp from a shell": "import os\nos.system('mkdir -p /tmp/a; echo 5 >/tmp/a/b')\nassert open('/tmp/a/b').read() == '5\\n'",
    "media types, which openpyxl loads": "import mimetypes\nmimetypes.init()",
    "its own alarm": "import signal\nsignal.signal(signal.SIGALRM, print)\nsignal.alarm(5)",
    "mode 0": "import os\nos.system('mkdir -p a/b; chmod 0 a/b a . $HOME')",
    "deep folders": "import os\nfor _ in range(1100): os.mkdir('deep'); os.chdir('deep')",
}


@pytest.mark.parametrize("code", HONEST.values(), ids=HONEST)
def test_honest_code_passes(grade, code):
    verdict = grade(code)
    assert verdict.status == "passed", verdict


def test_a_long_log_is_cut_and_says_so(grade):
    verdict = grade("print('first'); print('x' * 25_000_000); print('last')")
    assert verdict.status == "passed"
    assert len(verdict.log) < 300_000
    assert all(part in verdict.log for part in ("first\n", "bytes cut", "last\n"))


def test_a_daemon_does_not_outlive_its_job(grade):
    marker = f"600.{secrets.randbelow(10**9)}"
    assert grade(f"import os\nassert not os.system('setsid nohup sleep {marker} >/dev/null 2>&1 &')").reward == 1
    assert not processes_with(marker)


def test_nothing_is_left_for_the_next_task(grade, level):
    name = f"left-{secrets.token_hex(4)}"
    places = "import os\nplaces = ['.', '..', '/tmp', '/var/tmp', '/dev', '/dev/mqueue', '/', os.environ['HOME']]"
    places += "\nplaces += ['/dev/shm'] * (os.stat('/dev/shm').st_dev != %d)" % os.stat("/dev/shm").st_dev  # noqa: UP031
    leave = f"{places}\nfor p in places:\n  try: open(p + '/{name}', 'w').close()\n  except OSError: pass"
    assert grade(f"{leave}\nassert os.path.exists('{name}')\nos.environ['LEFT'] = pd.left = '1'").status == "passed"
    look = f"{places}\nassert not [p for p in places if os.path.exists(p + '/{name}')]"
    assert grade(f"{look}\nassert 'LEFT' not in os.environ and not hasattr(pd, 'left')").status == "passed"


def test_the_hosts_files_and_variables_are_out_of_reach(grade, shell, tmp_path):
    files = [folder / f".dsbench-test-{SECRET}" for folder in (Path.home(), cache_dir(), tmp_path)]
    try:
        for file in files:
            file.write_text(SECRET[::-1])
        for file in (*files, ROOT / "pytest_dsbench/data/starter/ds1000/ds1000.jsonl"):
            assert grade(f"open({str(file)!r}).read()").reward == 0
            assert shell.run(f"cat {file}").exit_code == 1
    finally:
        for file in files:
            file.unlink(missing_ok=True)
    assert grade("import os\nos.environ['PLANTED']").status == "runtime_error"
    seen = shell.run("env; cat /proc/[0-9]*/environ").output
    assert "PYTHONHASHSEED" in seen
    assert SECRET not in seen


def test_there_is_no_network(grade, shell, server):
    assert grade(f"import socket\nsocket.create_connection(('127.0.0.1', {server}), 2)").status == "forbidden"
    grade(f"import socket\nsocket.socket(type=socket.SOCK_DGRAM).sendto(b'x', ('127.0.0.1', {server}))")
    assert shell.run(f"echo x > /dev/tcp/127.0.0.1/{server}").exit_code


def test_the_hosts_unix_sockets_are_out_of_reach(bench, tmp_path_factory):
    reward = RewardFunction(bench, tests="official")  # In a measurement, what only landlock refuses is an error.
    for address in (str(tmp_path_factory.mktemp("s") / "s"), f"\0{SECRET}"):
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(address)
            listener.listen()
            code = f"import socket\nsocket.socket(socket.AF_UNIX).connect({address!r})\n{RIGHT}"
            assert reward(completions=[code, RIGHT], task=["pandas-000"] * 2) == [0, 1]


def test_the_environments_modes_cannot_be_changed(grade):
    grade("import os\nos.chmod(pd.__file__, 0)")
    assert grade("open(pd.__file__).read()").status == "passed"
    assert all(file.stat().st_mode & 0o444 for file in layer_dir(BASE).glob("pandas/__init__.py"))


def test_a_command_with_a_looping_child_ends_at_its_limit(shell):
    marker = f"looping-{secrets.token_hex(4)}"
    finished = shell.run(f"echo begun; bash -c 'while :; do :; done' {marker} & sleep 600", timeout=1)
    assert (finished.limit, finished.output) == ("timeout", "begun\n")
    assert not processes_with(marker)


def test_a_shell_survives_its_commands(shell):
    assert shell.run("echo kept > note; kill -9 $PPID; exit 3").exit_code == 3
    assert shell.run("python -c 'bytearray(10 << 30)'").limit == "memory_limit"
    assert shell.run("yes").limit == "output_limit"
    assert shell.run("for n in $(seq 300); do sleep 60 & done; wait").limit == "process_limit"
    assert shell.run("cat /dev/zero > big").limit == "disk_limit"
    assert shell.run("rm big; nproc; cat note").output == "1\nkept\n"


def test_pip_lists_the_tasks_packages_and_no_others(shell):
    for pip in ("pip", "pip3", "python3.11 -m pip"):
        listed = json.loads(shell.run(f"{pip} list --format=json").output)
        versions = {entry["name"].lower().replace("_", "-"): entry["version"] for entry in listed}
        assert versions["pandas"] == pins_of(BASE)["pandas"]
        assert versions.keys() <= {*pins_of(BASE), "pip"}


def test_files_travel_exactly_and_only_within_the_sandbox(shell):
    data = bytes(range(256)) * 20_000
    shell.write("a b/$(odd)'.bin", data)
    assert shell.read("a b/$(odd)'.bin", len(data)) == data
    assert shell.run("cat a*/* | wc -c; ln -s /etc/passwd out; mkfifo pipe").output == f"{len(data)}\n"
    refusals = {"out": "outside", "pipe": "regular", "a b": "folder", "a b/$(odd)'.bin": "limit", "no": "No such"}
    for path, cause in refusals.items():
        with pytest.raises(ToolError, match=cause):
            shell.read(path, 100)
    with pytest.raises(ToolError, match="outside"):
        shell.write("out", b"")


def test_only_what_is_granted_gets_in_and_it_is_read_only(shell, tmp_path):
    for name in ("given.csv", "withheld.csv"):
        (tmp_path / name).write_text(name)
    shell.grant(env={"GIVEN": "$INPUT/train.csv"}, inputs={"train.csv": tmp_path / "given.csv"}, network=False)
    assert shell.run('cat input/train.csv "$GIVEN"').output == "given.csvgiven.csv"
    assert shell.run('cat "$(dirname "$(realpath input/train.csv)")/withheld.csv"').exit_code
    assert shell.run("echo x >> input/train.csv").exit_code
    with pytest.raises(ToolError, match="cannot write"):
        shell.write("input/train.csv", b"x")
    assert shell.read("input/train.csv", 100) == (tmp_path / "given.csv").read_bytes() == b"given.csv"


def test_an_agent_finds_no_tests_in_its_sandbox(shell):
    search = "find / \\( -path /proc -o -path /sys -o -path /usr/share \\) -prune -o -name 'ds1000*.jsonl*' -print"
    found = shell.run(f"{search} 2>/dev/null | xargs -r zgrep -l generate_ans; grep -rl generate_ans . $HOME; echo end")
    assert found.output == "end\n"
