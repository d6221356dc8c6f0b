"""A real Ray cluster on this machine: each node has namespaces of its own, and no route out. It needs root.

    with Cluster() as cluster:
        cluster.add("node1", "node2")
        subprocess.run([*cluster.prefix, "pytest", "--dsbench-sandbox=ray"], env=os.environ | cluster.env)

The head has no CPUs, and shares the driver's network and files. A node has its own cache, and cannot see the
driver's cache, the real data or the folders in ``hidden``. A machine ends when its pipe from this process closes.
"""

import ctypes
import os
import secrets
import shlex
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

from pytest_dsbench.core.settings import cache_dir
from pytest_dsbench.sandbox.environment import layer_dir
from support import SHARED

HEAD, PORT = "10.77.0.1", 6379
INDEX_PORT = 8000
"""Where on the head a node looks for packages."""
_RAY = str(Path(sys.executable).with_name("ray"))
_NAMESPACES = ("--net", "--uts", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc")
_SHARED_ENV = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
_CLONE_NEWNET = 0x40000000


class Machine:
    def __init__(self, name, address, folder, env):
        self.name, self.address, self.folder, self.cache = name, address, folder, folder / "cache"
        (folder / "tmp").mkdir(parents=True)
        env = {"RAY_worker_niceness": "0", **env}  # At its default of 15, other tests would starve the nodes.
        env = {"TMPDIR": str(folder / "tmp"), "UV_DEFAULT_INDEX": f"http://{HEAD}:{INDEX_PORT}/simple", **env}
        env = {
            "PATH": os.defpath + ":/usr/sbin",
            "HOME": str(folder),
            "DSBENCH_CACHE": str(self.cache),
            **_SHARED_ENV,
            **env,
        }
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        # Linux shares CPUs out by session, and a raylet gives up unless its agents start within 15 seconds.
        self.process = subprocess.Popen(
            ["unshare", *_NAMESPACES, "bash"], env=env, cwd=folder, text=True, start_new_session=True, **pipes
        )
        self.run(f"hostname {name} && ip link set lo up")

    def begin(self, command):
        self.process.stdin.write(f"{{ {command}; }} </dev/null >log 2>&1; echo $?\n")
        self.process.stdin.flush()

    def finish(self):
        code, log = self.process.stdout.readline(), (self.folder / "log").read_text()
        assert code == "0\n", log
        return log

    def run(self, command):
        self.begin(command)
        return self.finish()

    def processes(self):
        """The ids of all that runs on it, sandboxes too."""
        return list(process_tree(self.process.pid))

    def unplug(self):
        """From now on nothing answers there, not even with a refusal."""
        self.run("ip link set eth0 down")

    def kill(self):
        """The kernel ends every process of a namespace with its first."""
        with suppress(OSError):
            self.process.stdin.close()
        self.process.wait(60)


class Cluster:
    def __init__(self, layers=(), hidden=()):
        """Each node's cache starts with its own links to the files of ``layers``, which saves building them."""
        self._layers, self._hidden = layers, [path for path in (cache_dir(), SHARED, *hidden) if path.is_dir()]
        self.env = {"RAY_ADDRESS": f"{HEAD}:{PORT}", **_SHARED_ENV}
        self.nodes = {}

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="ray-"))  # Short, as Ray's sockets are below it.
        self.folder.chmod(0o755)
        (self.folder / "ray").mkdir()
        self.head = Machine("head", HEAD, self.folder / "head", {})
        self.head.run(f"ip link add lan type bridge && ip address add {HEAD}/24 dev lan && ip link set lan up")
        self.prefix = ["nsenter", "--net", f"--target={self.head.process.pid}"]
        assert "default" not in self.head.run("ip route")
        options = (
            f"--head --port={PORT} --num-cpus=0 --include-dashboard=false --no-monitor --temp-dir={self.folder}/ray"
        )
        try:
            self.head.run(self._start(self.head, options))
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for machine in (*self.nodes.values(), self.head):
            machine.kill()
        shutil.rmtree(self.folder)

    def add(self, *names, cpus=1, memory_gb=6, env=None):
        for name in names:
            address = f"{HEAD[:-1]}{len(self.nodes) + 2}"
            node = self.nodes[name] = Machine(name, address, self.folder / name, env or {})
            (node.cache / "environments").mkdir(parents=True)
            for layer in self._layers:
                paths = shlex.join([str(layer_dir(layer)), f"{node.cache}/environments/"])
                node.run(f"cp -al {paths} || cp -a {paths}")
            pair = f"ip link add to-{name} master lan up type veth peer name eth0 netns {node.process.pid}"
            subprocess.run([*self.prefix, *pair.split()], check=True)
            node.run(f"ip address add {address}/24 dev eth0 && ip link set eth0 up")
            node.run(f"mkdir ray && mount --bind ray {self.folder}/ray")
            for path in self._hidden:
                node.run(f"mount -t tmpfs none {shlex.quote(str(path))}")
            node.begin(self._start(node, f"--address={HEAD}:{PORT} --num-cpus={cpus} --memory={memory_gb << 30}"))
        for name in names:
            self.nodes[name].finish()

    @contextmanager
    def network(self):
        """Put this thread on the head's network, as for a server that the driver is to reach."""
        with open("/proc/thread-self/ns/net") as own, open(f"/proc/{self.head.process.pid}/ns/net") as heads:
            _enter(heads)
            try:
                yield
            finally:
                _enter(own)

    @staticmethod
    def _start(machine, options):
        common = f"--node-ip-address={machine.address} --object-store-memory={200 << 20} --disable-usage-stats"
        return f"{_RAY} start {options} {common} --include-log-monitor=false"


def process_tree(root):
    """The fields of /proc/PID/stat that follow the name, for a process and all below it."""
    fields = {}
    for file in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            fields[int(file.parent.name)] = file.read_text().rpartition(")")[2].split()
    found = [root] if root in fields else []
    for parent in found:
        found += [pid for pid, own in fields.items() if own[1] == str(parent)]
    return {pid: fields[pid] for pid in found}


def _enter(namespace):
    assert ctypes.CDLL(None).setns(namespace.fileno(), _CLONE_NEWNET) == 0
