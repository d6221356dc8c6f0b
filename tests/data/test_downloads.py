"""The real loaders, against a stand-in for the hub on loopback."""

import hashlib
import json
import socket
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest

from pytest_dsbench.core.errors import DataError
from pytest_dsbench.core.settings import cache_dir
from pytest_dsbench.store.data import STARTER
from pytest_dsbench.store.download import HubFile, download
from pytest_dsbench.suites.ds1000.problems import indexed_tasks
from pytest_dsbench.suites.ds1000.source import REPOSITORY, REVISION


class Hub(BaseHTTPRequestHandler):
    """Serves ``server.files`` as one data set at the pinned revision."""

    def do_GET(self):
        path, files = urlsplit(self.path).path, self.server.files
        self.server.log.append((self.command, path, self.headers.get("Authorization")))
        if self.server.is_busy(path):
            self.send_response(429)
            self.send_header("Retry-After", "1")
            self.send_header("Content-Length", "0")
            self.end_headers()
            return
        listing = [{"type": "file", "path": name, "size": len(data), "oid": "0" * 40} for name, data in files.items()]
        api = f"/api/datasets/{REPOSITORY}"
        if path in (api, f"{api}/revision/{REVISION}"):
            body = json.dumps(
                {"id": REPOSITORY, "sha": REVISION, "siblings": [{"rfilename": n} for n in files]}
            ).encode()
        elif path.rstrip("/") in (f"{api}/tree/{REVISION}", f"{api}/paths-info/{REVISION}"):
            body = json.dumps(listing).encode()
        else:
            body = files.get(path.removeprefix(f"/datasets/{REPOSITORY}/resolve/{REVISION}/"))
        start = int(self.headers.get("Range", "bytes=0-")[6:].partition("-")[0])
        self.send_response(404 if body is None else 206 if start else 200)
        self.send_header("X-Error-Code", "EntryNotFound")
        self.send_header("X-Repo-Commit", REVISION)
        self.send_header("ETag", hashlib.sha256(body or b"").hexdigest())
        self.send_header("Content-Length", str(len((body or b"")[start:])))
        self.end_headers()
        if body and self.command != "HEAD":
            self.wfile.write(body[start:][: self.server.breaks_after])

    do_HEAD = do_POST = do_GET

    def log_message(self, *arguments):
        pass


@pytest.fixture
def hub():
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.files, server.log, server.breaks_after = {}, [], None
        server.is_busy = lambda path: False
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def empty_cache(tmp_path):
    """No data, but the machine's environments."""
    (cache_dir() / "environments").mkdir(parents=True, exist_ok=True)
    (tmp_path / "cache").mkdir()
    (tmp_path / "cache/environments").symlink_to(cache_dir() / "environments")
    return {"DSBENCH_CACHE": str(tmp_path / "cache"), "HF_HOME": str(tmp_path / "hf")}


@pytest.mark.slow
def test_two_runs_at_once_fill_the_cache_once_and_later_runs_need_no_hub(project, hub, empty_cache):
    record = json.loads((STARTER / "ds1000/ds1000.jsonl").read_text().splitlines()[0])
    rows = [{"problem_id": int(task.id[-3:]), "library": task.tags["library"]} for task in indexed_tasks()]
    hub.files["test.jsonl"] = "".join(json.dumps(record | {"metadata": row}) + "\n" for row in rows).encode()
    hub.files["README.md"] = b"---\nlicense: cc0-1.0\n---\n"
    project.write("cache/data/ds1000.partial/ds1000.jsonl.gz", "left by a run that was killed")

    env = {**empty_cache, "HF_ENDPOINT": hub.url, "HF_TOKEN": "hf_made_up_token"}
    hub.is_busy = lambda path: path.endswith(("README.md", REVISION)) and [p for _, p, _ in hub.log].count(path) == 1
    runs = [project.start("pytest", "--agent=reference", "-k", "pandas-000", env=env) for _ in range(2)]
    outputs = [run.communicate(timeout=900)[0] for run in runs]
    assert [run.returncode for run in runs] == [0, 0], outputs
    assert "".join(outputs).count(f"downloading {REPOSITORY}") == 1
    assert len(list(project.path.glob("reports/reference/*/junit.xml"))) == 2

    assert {token for _, path, token in hub.log if REPOSITORY in path} == {"Bearer hf_made_up_token"}

    hub.log.clear()
    assert project.pytest("--agent=reference", "-k", "pandas-001", data=None, env=env).code == 0
    assert not hub.log


def test_without_a_hub_one_message_says_what_to_do(project, empty_cache):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        env = {**empty_cache, "HF_ENDPOINT": f"http://127.0.0.1:{closed.getsockname()[1]}"}
        runs = [project.pytest("--agent=reference", "-k", "ds1000", "-n", "2", data=None, env=env)]
        runs.append(project.dsbench("fetch", "ds1000", env=env))
    for run in runs:
        assert run.code
        assert run.output.count("--dsbench-data=starter") == 1
        assert "passed" not in run.output


def test_a_download_waits_resumes_and_is_checked(hub, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_ENDPOINT", hub.url)
    monkeypatch.setenv("HF_TOKEN", "hf_made_up_token")
    monkeypatch.setattr("huggingface_hub.constants.DOWNLOAD_CHUNK_SIZE", 1 << 16)
    data = hub.files["table"] = bytes(range(256)) * 1024
    file, digest = HubFile(REPOSITORY, REVISION, "table"), hashlib.sha256(data).hexdigest()
    with pytest.raises(DataError, match="SHA-256"):
        file.download("0" * 64, tmp_path / "table", print)
    assert not list(tmp_path.glob("table*[!k]"))
    hub.log.clear()
    hub.breaks_after, hub.is_busy, started = 1 << 17, lambda path: len(hub.log) == 2, time.monotonic()
    file.download(digest, tmp_path / "table", print)
    assert (tmp_path / "table").read_bytes() == data
    assert time.monotonic() - started >= 1
    assert {token for _, path, token in hub.log if REPOSITORY in path} == {"Bearer hf_made_up_token"}
    hub.breaks_after = None
    download(file.url, digest, tmp_path / "elsewhere", print)
    assert hub.log[-1][2] is None, "another host gets no token"


def test_offline_nothing_is_asked(hub, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_ENDPOINT", hub.url)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    file = HubFile(REPOSITORY, REVISION, "table")
    into = "0" * 64, tmp_path / "table", print
    for attempt in (
        file.require,
        lambda: file.read(0, 1),
        lambda: file.download(*into),
        lambda: download(file.url, *into),
    ):
        with pytest.raises(DataError, match="HF_HUB_OFFLINE is set"):
            attempt()
    assert not hub.log
