"""The download, against a stand-in for the hub, and users' own lists of questions."""

import io
import json
import threading
import zipfile
from functools import partial
from hashlib import sha256
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from pytest_dsbench.bench import Bench
from pytest_dsbench.core.errors import DataError, Status
from pytest_dsbench.suites.analysis import source
from pytest_dsbench.suites.analysis.challenges import INDEX, read_questions

TITLE = INDEX["challenges"]["00000002"]["title"]
LISTING = json.dumps({"id": "00000002", "name": TITLE, "questions": ["question1"], "answers": ["B"]}).encode()
WANTED = {"data/00000002/introduction.txt": "Theory.", "data/00000002/question1.txt": "Which? a. this b. that"}


def archive(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as zipped:
        for name, content in members.items():
            zipped.writestr(name, content)
    return buffer.getvalue()


class Hub(SimpleHTTPRequestHandler):
    def end_headers(self):
        self.send_header("X-Repo-Commit", source.REVISION)
        self.send_header("ETag", "any")
        super().end_headers()


@pytest.fixture
def publish(tmp_path, monkeypatch):
    """Puts an archive on the stand-in hub. The real one is not at hand, so its pin is replaced too."""
    folder = tmp_path / "hub/datasets" / source.REPOSITORY / "resolve" / source.REVISION / "data_analysis"
    folder.mkdir(parents=True)

    def publish(members, *, pinned=True):
        for name, content in (("data.json", LISTING), ("data.zip", archive(members))):
            (folder / name).write_bytes(content)
            if pinned or name == "data.json":
                monkeypatch.setitem(source.CHECKSUMS, name, sha256(content).hexdigest())

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Hub, directory=tmp_path / "hub")) as hub:
        threading.Thread(target=hub.serve_forever, args=(0.02,), daemon=True).start()
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{hub.server_port}")
        monkeypatch.setattr(source, "LISTING_URL", f"http://127.0.0.1:{hub.server_port}/authors.json")
        monkeypatch.setenv("DSBENCH_CACHE", str(tmp_path / "cache"))
        monkeypatch.delenv("DSBENCH_DATA", raising=False)
        monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
        yield publish
        hub.shutdown()


def play():
    with Bench() as bench:
        task = next(task for task in bench.tasks("analysis") if task.id == "c02-q01")
        return bench.run(task, lambda episode: "that" if "Theory." in episode.prompt else "this")


def test_tasks_are_listed_without_a_download(publish, tmp_path):
    with Bench() as bench:
        tasks = bench.tasks("analysis")
    assert (len(tasks), len({task.group for task in tasks})) == (466, 38)
    assert not (tmp_path / "cache").exists()


def test_the_download_is_unpacked_once_without_junk_or_withheld_files(publish, tmp_path, monkeypatch):
    unwanted = ["__MACOSX/data/00000002/._a.txt", "data/00000015/a.txt", "data/00000002/.DS_Store"]
    unwanted += ["data/00000002/Answers.xlsx", "data/00000006/a.ipynb"]
    unwanted += ["data/00000033/Precise-Debt-Modelling-Model-Citizn.xlsm"]
    publish({**WANTED, **dict.fromkeys(unwanted, "no")})
    assert play().status is Status.PASSED
    folder = tmp_path / "cache/data/data_analysis"
    assert {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()} == {"data.json", *WANTED}
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert play().status is Status.PASSED


def test_an_archive_that_is_not_the_pinned_one_is_refused(publish, tmp_path):
    publish(WANTED, pinned=False)
    with pytest.raises(DataError, match=r"data\.zip has the SHA-256 .* not the pinned 3a53d89b"):
        play()
    assert not (tmp_path / "cache/data/data_analysis").exists()


def test_a_listing_that_differs_on_the_hub_comes_from_its_authors(publish, tmp_path):
    publish(WANTED)
    next(tmp_path.glob("hub/**/data.json")).write_bytes(LISTING + b"\r\n")
    (tmp_path / "hub/authors.json").write_bytes(LISTING)
    assert play().status is Status.PASSED


def symlink():
    member = zipfile.ZipInfo("data/00000002/link.csv")
    member.external_attr = 0o120777 << 16
    return member


@pytest.mark.parametrize("member", ["data/../../escaped.txt", "{}/escaped.txt", "..\\escaped.txt", symlink()])
def test_an_archive_cannot_write_outside_its_folder(publish, tmp_path, member):
    publish({**WANTED, member.format(tmp_path) if isinstance(member, str) else member: "x"})
    with pytest.raises(DataError, match="is a link or leads out of its folder"):
        play()
    assert not list(tmp_path.rglob("escaped.txt"))
    assert not (tmp_path / "cache/data/data_analysis").exists()


GOOD = {"id": "00000101", "questions": ["question1"], "answers": ["A"]}


@pytest.mark.parametrize(
    ("records", "message"),
    [
        ([{**GOOD, "id": "../x"}], '1: "id" must be the digits'),
        ([GOOD, {**GOOD, "id": 101}], "2: challenge 00000101 is already listed"),
        ([{**GOOD, "answers": ["A", "B"]}], "1: there are 1 questions but 2 answers"),
        ([{**GOOD, "answers": "A"}], "must both be lists"),
        ([{**GOOD, "answers": [None]}], "the answer to question1 must be text"),
        ([{**GOOD, "answers": [" "]}], "the answer to question1 must be text"),
        ([{**GOOD, "questions": ["../question1"]}], "is not a question's name"),
        ([{**GOOD, "questions": ["question1", "question01"], "answers": [1, 2]}], "question01 is listed twice"),
        ([{**GOOD, "files": "a.xlsx"}], '"files" must be a list'),
        ([], "lists no question"),
    ],
)
def test_a_mistake_in_the_list_of_questions_is_named(tmp_path, records, message):
    (tmp_path / "data.json").write_text("\n".join(map(json.dumps, records)))
    with pytest.raises(DataError, match=message):
        read_questions(tmp_path)


def test_files_saved_on_windows_read_like_clean_ones(tmp_path):
    folder = tmp_path / "data_analysis/data/00000101"
    folder.mkdir(parents=True)
    record = {"ID": 101, "Questions": ["Question1.txt"], "Answers": [" b "]}
    (tmp_path / "data_analysis/data.json").write_text(json.dumps(record) + "\r\n\r\n", "utf-8-sig")
    (folder / "Question1.TXT").write_text("Which?\r\nA. 5 €\r\nB. 6 €\r\n", "utf-16")
    with Bench(data=tmp_path) as bench:
        result = bench.run(bench.tasks()[0], lambda episode: "6" if episode.prompt.endswith("5 €\nB. 6 €") else "5")
    assert (result.task, result.status) == ("c101-q01", Status.PASSED)
