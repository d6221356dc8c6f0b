"""The Docker backend against a stand-in for Podman's API, on a socket of the test's own."""

import json
import threading
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingUnixStreamServer

import pytest

from pytest_dsbench import Bench, Outage


class Podman(BaseHTTPRequestHandler):
    def do_GET(self):
        path, engine = self.path.partition("?")[0], self.server
        documents = {
            "/version": {"ApiVersion": "1.41"},
            "/v1.41/info": {"OSType": "linux"},
            "/v1.41/containers/json": [],
            "/v1.41/images/json": [{"Id": "built", "Size": 1, "Labels": {"dsbench.layers": ""}}],
        }
        if path in documents:
            self.reply(200, documents[path])
        elif "/distribution/" in path:
            self.reply(*engine.distribution)
        elif engine.pulls:
            self.reply(200, {"Id": "base"})
        else:
            self.reply(404, {"message": engine.missing})

    def do_POST(self):
        self.server.pulls.append(self.path)
        self.reply(*self.server.pull)

    def reply(self, status, content):
        self.send_response(status)
        self.end_headers()
        self.wfile.write((content if isinstance(content, str) else json.dumps(content)).encode())

    def log_message(self, *arguments):
        """A Unix socket's client has no address to log."""


@pytest.fixture
def engine(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("podman")
    monkeypatch.setenv("DOCKER_HOST", f"unix://{folder}/s")
    monkeypatch.setenv("DOCKER_CONFIG", str(folder))
    with ThreadingUnixStreamServer(f"{folder}/s", Podman) as server:
        server.pulls, server.pull, server.missing = [], (200, {"status": "Download complete"}), "No such image"
        server.distribution = 404, "Not Found\n"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def prepare():
    with Bench(data="starter", sandbox="docker", image="base:1") as bench:
        bench.backend().prepare((), print)


@pytest.mark.parametrize("missing", ["No such image", "base:1: image not known"])
def test_an_engine_that_cannot_inspect_a_registry_pulls_the_image(engine, missing):
    engine.missing = missing
    prepare()
    assert engine.pulls == ["/v1.41/images/create?tag=1&fromImage=base"]


def test_a_failed_pull_gives_its_cause(engine):
    engine.pull = 404, {"message": "base:1: manifest unknown"}
    with pytest.raises(Outage, match="base:1: manifest unknown"):
        prepare()


def test_an_engine_that_cannot_reach_its_registry_is_still_refused_at_once(engine):
    engine.distribution = 500, {"message": "no such host"}
    with pytest.raises(Outage, match="could not find the base image base:1"):
        prepare()
    assert not engine.pulls
