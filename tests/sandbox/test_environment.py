"""Layers, built by the real uv from wheels that the tests serve."""

import functools
import hashlib
import threading
import zipfile
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from pytest_dsbench import Bench
from pytest_dsbench.core.errors import BrokenEnvironment
from pytest_dsbench.core.sandbox import Layer
from pytest_dsbench.sandbox.client import Program
from pytest_dsbench.sandbox.environment import ensure_layer, interpreter, is_in_use, layer_dir, layer_state
from pytest_dsbench.suites.ds1000.libraries import BASE


@pytest.fixture
def publish(tmp_path, monkeypatch):
    """Puts a wheel on one of several local indexes, and gives its line for a lock. ``main`` is the default."""

    def publish(index, name, version):
        package = name.replace("-", "_")
        wheel = tmp_path / index / name / f"{package}-{version}-py3-none-any.whl"
        wheel.parent.mkdir(parents=True)
        with zipfile.ZipFile(wheel, "w") as archive:
            info = f"{package}-{version}.dist-info"
            archive.writestr(f"{package}.py", f"version = {version!r}")
            archive.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
            archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
            archive.writestr(f"{info}/RECORD", "")
        return f"{name}=={version} --hash=sha256:{hashlib.sha256(wheel.read_bytes()).hexdigest()}\n"

    with ThreadingHTTPServer(
        ("127.0.0.1", 0), functools.partial(SimpleHTTPRequestHandler, directory=tmp_path)
    ) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        publish.url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("UV_DEFAULT_INDEX", f"{publish.url}/main")
        monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "uv"))
        monkeypatch.setenv("DSBENCH_CACHE", str(tmp_path / "cache"))
        yield publish
        server.shutdown()


def test_a_layer_is_built_once_and_again_when_damaged(publish):
    layer, said = Layer("toy", publish("main", "toy", "1.0")), []
    ensure_layer(layer, said.append)
    ensure_layer(layer, said.append)
    assert len(said) == 1
    assert is_in_use(layer_dir(layer))
    (layer_dir(layer) / "toy.py").write_text("version = 'another'")
    assert layer_state(layer).startswith("damaged")
    ensure_layer(layer, said.append)
    assert (layer_dir(layer) / "toy.py").read_text() == "version = '1.0'"


def test_a_wheel_that_does_not_match_the_lock_is_refused(publish):
    layer = Layer("toy", publish("main", "toy", "1.0")[:-9] + "00000000\n")
    with pytest.raises(BrokenEnvironment, match=r"(?i)hash"):
        ensure_layer(layer, print)
    assert not layer_dir(layer).exists()


@pytest.mark.parametrize(("index", "files"), [("cpu", ["toy.py"]), ("gone", ["nvidia_toy.py", "toy.py"])])
def test_the_smaller_build_is_preferred_and_the_lock_is_the_fallback(publish, monkeypatch, index, files):
    monkeypatch.setattr("platform.machine", lambda: "x86_64")
    publish("cpu", "toy", "1.0+cpu")
    lock = publish("main", "nvidia-toy", "1.0") + publish("main", "toy", "1.0")
    layer = Layer("toy", lock, shortcut=(f"{publish.url}/{index}", "toy==1.0+cpu"))
    ensure_layer(layer, print)
    assert sorted(file.name for file in layer_dir(layer).glob("*.py")) == files


def test_clean_removes_old_environments_but_not_those_in_use(publish, project, monkeypatch, tmp_path):
    used = Layer("used", publish("main", "toy", "1.0"))
    ensure_layer(used, print)
    old = project.write("cache/environments/ds1000-base-000000000000/big", "x" * 3_000_000)
    current = project.write(f"cache/environments/{BASE.key}/kept", "x")
    env = {"DSBENCH_CACHE": str(tmp_path / "cache"), "DOCKER_HOST": f"unix://{tmp_path}/none"}
    assert "freed 3 MB" in project.dsbench("clean", env=env).output
    assert (old.exists(), current.exists(), layer_dir(used).exists()) == (False, True, True)


def test_a_library_that_is_missing_or_at_another_version_is_found_on_warming():
    with Bench(data="starter") as bench:
        task = bench.tasks("ds1000")[0]
        bench.prepare([task])
        sandbox = bench.sandbox(task)
        cases = {"tensorflow": {"preload": ["tensorflow"], "versions": {}}, "not 9": {"versions": {"pandas": "9"}}}
        for cause, options in cases.items():
            with pytest.raises(BrokenEnvironment, match=cause):
                sandbox.warm(Program("pytest_dsbench.suites.ds1000.inside.checker", [BASE.name], options))
        sandbox.close()


def test_doctor_names_what_works_and_how_to_mend_the_rest(project, tmp_path):
    (tmp_path / "python3.11").symlink_to(interpreter().executable)
    env = {"PATH": str(tmp_path), "DOCKER_HOST": f"unix://{tmp_path}/none"}
    run = project.dsbench("doctor", "--data=starter", env=env)
    assert run.code == 0
    for words in ("Install the bubblewrap package", "set DOCKER_HOST", "Runs will use landlock", "20 ds1000"):
        assert words in run.output
    assert project.dsbench("doctor", "--sandbox=bwrap", env=env).code == 1
