"""Runs the product as a user does: real commands, in a folder of their own."""

import json
import os
import subprocess
import sys
import textwrap
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

from pytest_dsbench.core.sandbox import SandboxSpec
from pytest_dsbench.sandbox.client import WorkerSandbox

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared"
DATA = SHARED / "data"
NO_SANDBOX = WorkerSandbox(None, SandboxSpec())
"""For an episode that runs no code. It cannot start."""


@dataclass
class Run:
    code: int
    output: str
    folder: Path

    @property
    def results(self):
        """The lines of results.jsonl, by item name."""
        records = map(json.loads, (self.folder / "results.jsonl").read_text().splitlines())
        return {r["task"] + (f"@{r['epoch']}" if r["epoch"] > 1 else ""): r for r in records}

    @property
    def statuses(self):
        return {name: result["status"] for name, result in self.results.items()}

    @property
    def junit(self):
        """The testsuite element."""
        return ElementTree.parse(self.folder / "junit.xml").getroot()[0]


def properties(element):
    return {entry.get("name"): entry.get("value") for entry in element.findall("properties/property")}


class Project:
    """A user's folder. Nothing of this test run's pytest, keys or endpoints reaches its commands."""

    def __init__(self, path):
        self.path = path
        unwanted = (
            "PYTEST_",
            "OPENAI_",
            "AZURE_",
            "ANTHROPIC_",
            "GEMINI_",
            "GOOGLE_",
            "DSBENCH_DATA",
            "PYTHONDONTWRITE",
        )
        self.env = {name: value for name, value in os.environ.items() if not name.startswith(unwanted)}
        # They only slow each start.
        self.env["PYTEST_ADDOPTS"] = "-p no:hypothesispytest -p no:anyio -p no:huggingface_hub -p no:platformdirs"
        self.prefix = []
        self._runs = 0

    def write(self, name, text):
        path = self.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
        return path

    def write_lines(self, name, records):
        return self.write(name, "".join(json.dumps(record) + "\n" for record in records))

    def start(self, *command, env=None, cwd=None):
        """Start ``python -m ...`` without waiting for it."""
        return subprocess.Popen(
            [*self.prefix, sys.executable, "-m", *map(str, command)],
            cwd=cwd or self.path,
            env={**self.env, **(env or {})},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def pytest(self, *arguments, data="starter", out=True, **keywords):
        """``data=None`` and ``out=False`` leave those options to their defaults."""
        self._runs += 1
        folder = self.path / f"run-{self._runs}"
        options = [f"--dsbench-data={data}"] * bool(data) + [f"--dsbench-out={folder}"] * out
        return self._finish(self.start("pytest", *options, *arguments, **keywords), folder)

    def dsbench(self, *arguments, **keywords):
        return self._finish(self.start("pytest_dsbench.cli", *arguments, **keywords), self.path)

    def _finish(self, process, folder):
        try:
            output = process.communicate(timeout=3600)[0]
        finally:
            process.kill()
        print(output)
        return Run(process.returncode, output, folder)


def level_settings(level):
    """``Bench`` keywords for a sandbox level. Skips where a local level cannot work."""
    import pytest

    from pytest_dsbench import Bench, Outage

    settings = {"sandbox": level, "image": os.environ.get("DSBENCH_TEST_IMAGE")}
    if level == "ray":
        return settings
    try:
        Bench(data="starter", **settings).backend()
    except Outage as problem:
        if level == "docker":
            raise
        pytest.skip(str(problem))
    return settings


def level_options(level):
    return [f"--dsbench-{name}={value}" for name, value in level_settings(level).items() if value]


def processes_with(marker):
    """The ids of live processes whose command line has ``marker``."""
    found = []
    for file in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):
            if marker.encode() in file.read_bytes():
                found.append(int(file.parent.name))
    return found


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)
    return value
