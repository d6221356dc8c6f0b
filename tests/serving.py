"""Starts ``dsbench serve`` as a user does, and connects the real ``openreward`` client to it over loopback."""

import os
import re
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest import mock

import requests
from openreward import OpenReward

from support import wait_for


def client_environment(url):
    """Every address of the client, whose defaults are the hosted service and PyPI."""
    names = ("URL", "API_URL", "SESSION_URL", "WEB_SEARCH_URL", "WEB_FETCH_URL", "WEB_DOMAIN_INFO_URL")
    return {
        **{f"OPENREWARD_{name}": url for name in names},
        "OPENREWARD_DISABLE_UPDATE_CHECK": "1",
        "OPENREWARD_API_KEY": "",
        "no_proxy": "127.0.0.1",
    }


class Served:
    def __init__(self, process, log):
        self.process = process
        self._log = log
        wait_for(lambda: "Serving on" in self.log or process.poll() is not None, 1200)
        assert process.poll() is None, self.log
        self.url = wait_for(lambda: re.search(r"Serving on (\S+)\n", self.log))[1]

    @property
    def log(self):
        return self._log.read_text()

    @contextmanager
    def client(self, token=None):
        with mock.patch.dict(os.environ, client_environment(self.url)), OpenReward(api_key=token) as client:
            yield client

    def request(self, method, path, session="", headers=(), **keywords):
        with requests.Session() as http:
            http.trust_env = False
            headers = {"X-Session-ID": session, "Content-Type": "application/json", **dict(headers)}
            return http.request(method, self.url + path, headers=headers, timeout=120, **keywords)

    def sandboxes(self):
        """The process ids of its sandboxes, the graders' among them."""
        return {pid for pid, parent in _parents().items() if parent == self.process.pid}

    def commands(self):
        """The command line of every process below the server, by process id."""
        found = {}
        for pid in descendants(self.process.pid):
            with suppress(OSError):
                found[pid] = Path(f"/proc/{pid}/cmdline").read_text().replace("\0", " ").strip()
        return found


def descendants(ancestor):
    parents, found, generation = _parents(), set(), {ancestor}
    while generation := {pid for pid, parent in parents.items() if parent in generation}:
        found |= generation
    return found


def alive(pids):
    return set(pids) & _parents().keys()


def _parents():
    parents = {}
    for name in filter(str.isdecimal, os.listdir("/proc")):
        with suppress(OSError):
            state, parent = Path("/proc", name, "stat").read_text().rpartition(")")[2].split()[:2]
            if state != "Z":
                parents[int(name)] = int(parent)
    return parents


@contextmanager
def serve(*arguments, data="starter", env=None):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("OPENAI_", "DSBENCH_TOKEN"))}
    command = [sys.executable, "-m", "pytest_dsbench.cli", "serve", "--port=0", f"--data={data}", *arguments]
    with tempfile.NamedTemporaryFile() as log:
        process = subprocess.Popen(command, env={**inherited, **(env or {})}, stdout=log, stderr=log)
        try:
            yield Served(process, Path(log.name))
        finally:
            process.terminate()
            try:
                process.wait(60)
            finally:
                process.kill()
                print(Path(log.name).read_text(), file=sys.stderr)
