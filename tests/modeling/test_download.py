"""Downloads, from a stand-in for the hub on loopback."""

import hashlib
import io
import random
import re
import shutil
import threading
import zipfile
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from pytest_dsbench import Bench, Outage
from pytest_dsbench.suites.modeling import seals, source

ANSWERS = b"PassengerId,Survived\n7,1\n3,0\n"
TRAIN = b"PassengerId,Survived,Name\n" + b"".join(b"%d,1,%d\n" % (n, 7**n % 10**30) for n in range(10, 4000))
MEMBERS = {
    "data/data_resplit/cat-in-the-dat/train.csv": random.Random(0).randbytes(3 << 20),
    "data/task/titanic.txt": b"Who survived?",
    "data/data_resplit/titanic/": b"",
    "data/data_resplit/titanic/.DS_Store": b"junk",
    "data/data_resplit/titanic/train.csv": TRAIN,
    "data/data_resplit/titanic/test.csv": b"PassengerId,Name\n7,a\n3,b\n",
    "data/data_resplit/titanic/gender_submission.csv": b"PassengerId,Survived\n892,0\n",
    "__MACOSX/data/data_resplit/titanic/._train.csv": b"junk",
    "data/answers/titanic/test_answer.csv": ANSWERS,
    "data/data_resplit/spaceship-titanic/train.csv": random.Random(1).randbytes(1 << 20),
    "data/answers/spaceship-titanic/test_answer.csv": b"PassengerId,Transported\n1_1,True\n",
    "data/task/bike-sharing-demand.txt": b"How many?",
    "data/data_resplit/bike-sharing-demand/train.csv": b"datetime,count\n2011-01-05,9\n2011-01-01,1\n2011-01-02,2\n",
    "data/data_resplit/bike-sharing-demand/test.csv": b"datetime\n2011-01-03\n2011-01-04\n",
    "data/answers/bike-sharing-demand/test_answer.csv": b"datetime,count\n2011-01-03,3\n2011-01-04,4\n",
}


def zipped():
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, data in MEMBERS.items():
            with archive.open(name, "w", force_zip64=True) as member:
                member.write(data)
    return file.getvalue()


ARCHIVE = zipped()
PINNED = {"X-Repo-Commit": source.REVISION, "ETag": "archive"}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub = self.server
        if self.path == f"/datasets/{source.REPOSITORY}/resolve/{source.REVISION}/data_modeling/data.zip":
            return self.answer(302, b"", {"Location": "/storage"})
        asked = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        hub.ranges.append(asked and asked[0])
        if self.path != "/storage" or hub.refusal == 404 or (hub.refusal and asked):
            return self.answer(hub.refusal or 404, b"", {})
        if not asked or not hub.honours(asked[0]):
            return self.answer(200, hub.whole, {})
        start, end = int(asked[1]), int(asked[2] or len(ARCHIVE) - 1)
        return self.answer(206, hub.parts[start : end + 1], {"Content-Range": f"bytes {start}-{end}/{len(ARCHIVE)}"})

    def answer(self, status, body, headers):
        self.send_response(status)
        for name, value in {**headers, **PINNED, "Content-Length": len(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        body = body[: self.server.cut_after] * (self.command == "GET")
        self.server.sent += len(body)
        with suppress(ConnectionError):
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(own_cache, monkeypatch):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    vars(server).update(sent=0, ranges=[], whole=ARCHIVE, parts=ARCHIVE, cut_after=None, refusal=None)
    server.honours = lambda asked: True
    server.root = own_cache / "data" / "data_modeling"
    server.root.mkdir(parents=True)
    monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
    for name in ("DSBENCH_DATA", "HF_HUB_OFFLINE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(source, "SHA256", hashlib.sha256(ARCHIVE).hexdigest())
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


def prepare(*names, inputs=True):
    lines = []
    with Bench() as bench:
        bench.prepare([task for task in bench.tasks("modeling") if task.id in names], lines.append, inputs=inputs)
    return "\n".join(lines)


def cached(hub):
    files = (path for path in (hub.root / "data").rglob("*") if path.is_file())
    return {path.relative_to(hub.root).as_posix(): path.read_bytes() for path in files}


TITANIC = {name: data for name, data in MEMBERS.items() if re.match(r"data/\w+/titanic(\.txt|/\w)", name)}


def test_one_task_is_read_with_ranges_and_only_once(hub):
    assert len(Bench().tasks("modeling")) == 74
    assert hub.ranges == []
    prepare("titanic")
    assert cached(hub) == TITANIC
    assert all(hub.ranges)
    assert hub.sent < len(ARCHIVE) / 20
    hub.refusal = 404
    with Bench() as bench, bench.episode(next(t for t in bench.tasks("modeling") if t.id == "titanic")) as episode:
        assert "Who survived?" in episode.prompt
        assert "Kaggle's sample. Its ids and row count are not those of test.csv" in episode.prompt
        assert episode.call("bash", command="ls input").split() == ["gender_submission.csv", "test.csv", "train.csv"]


@pytest.mark.slow
def test_the_reference_agent_gets_only_the_answers(hub, project):
    run = project.pytest("--agent=reference", "-k", "titanic", "-n", "2", data=None)
    assert run.statuses == {"titanic": "passed", "spaceship-titanic": "passed"}
    assert cached(hub).keys() == {name for name in MEMBERS if "/answers/" in name and "titanic" in name}


def test_a_range_that_breaks_off_is_continued(hub):
    hub.cut_after = 20_000
    prepare("titanic")
    assert cached(hub) == TITANIC
    assert hub.sent < len(ARCHIVE) / 20


@pytest.mark.parametrize("trouble", ["ignores ranges", "refuses ranges", "damages a member"])
def test_the_whole_archive_is_the_fallback(trouble, hub):
    if trouble == "damages a member":
        place = zipfile.ZipFile(io.BytesIO(ARCHIVE)).getinfo("data/data_resplit/titanic/train.csv").header_offset + 9000
        hub.parts = ARCHIVE[:place] + bytes([ARCHIVE[place] ^ 1]) + ARCHIVE[place + 1 :]
    elif trouble == "refuses ranges":
        hub.refusal = 501
    else:
        hub.honours = lambda asked: False
    assert "getting all 3 GB" in prepare("titanic")
    assert cached(hub) == TITANIC
    hub.refusal = 404
    prepare("spaceship-titanic", inputs=False)
    assert "data/answers/spaceship-titanic/test_answer.csv" in cached(hub)


def test_another_archive_is_refused(hub):
    hub.honours, hub.whole = (lambda asked: False), ARCHIVE + b"x"
    with pytest.raises(Outage, match="not the pinned"):
        prepare("titanic")
    assert cached(hub) == {}


def test_without_the_hub_only_cached_tasks_run(hub):
    prepare("titanic", inputs=False)
    hub.refusal = 404
    with pytest.raises(Outage, match=r"HTTP 404.*--dsbench-data"):
        prepare("spaceship-titanic", inputs=False)
    assert "not in the cache will be errors" in prepare("titanic", "spaceship-titanic", inputs=False)


def test_grading_a_new_split_gets_its_inputs_too(hub):
    with Bench(edition="verified") as bench:
        assert bench.score("bike-sharing-demand", b"datetime,count\n2011-01-05,9\n").reward == 1
        assert bench.score("titanic", ANSWERS).reward == 1
    assert "data/data_resplit/titanic/train.csv" not in cached(hub)


def identity():
    return Bench().suites["modeling"].identity()


@pytest.mark.parametrize("name", TITANIC)
def test_a_change_to_a_download_is_in_the_fingerprint_and_nothing_else_is(name, hub):
    before = identity()
    prepare("titanic")
    (hub.root / name).write_bytes(MEMBERS[name].replace(b"v", b"w").replace(b"7", b"8"))
    assert identity().keys() - before.keys() == {"inputs"}
    (hub.root / name).write_bytes(MEMBERS[name])
    assert identity() == before


def test_a_run_is_resumed_after_more_downloads_but_not_after_a_change(hub, tmp_path, monkeypatch):
    def run(name):
        with Bench(out=tmp_path / "run", resume="latest") as bench:
            return bench.run(name, "reference")

    prepare("titanic")
    shutil.rmtree(hub.root / "seals")  # As in a cache that an earlier version filled.
    run("titanic")
    assert run("spaceship-titanic").reward == 1
    with monkeypatch.context() as patch:
        patch.setattr(seals, "digest_of", lambda paths: pytest.fail("unchanged files were read"))
        identity()
    inputs = hub.root / "data/data_resplit/titanic"
    (inputs / "train.csv").unlink()
    with pytest.raises(Outage, match=r"would mix two set-ups:\s+modeling.inputs"):
        run("titanic")
    shutil.rmtree(inputs)
    prepare("titanic")
    assert run("titanic").reward == 1
