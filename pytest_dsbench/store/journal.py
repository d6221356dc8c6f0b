"""Writes a run folder as the run goes. Only the controller does, from any of its threads."""

import json
import os
import re
import shutil
import tempfile
import threading
import time
from base64 import b64decode
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from itertools import count
from pathlib import Path
from typing import Any

from pytest_dsbench.core.errors import SettingsError, Stopped
from pytest_dsbench.core.records import Attempt, Evidence, Result, Step, Usage
from pytest_dsbench.store.folder import (
    EVIDENCE_FILE,
    EXPECTED_PICTURE_FILE,
    PICTURE_FILE,
    STEPS_FILE,
    SUBMISSION_FILES,
    Key,
    RunInfo,
    StoredRun,
    read_episode,
    task_folder,
    total_usage,
)
from pytest_dsbench.store.outputs import FOLDERS, stored_files
from pytest_dsbench.store.sweeps import is_sweep
from pytest_dsbench.util.files import write_whole
from pytest_dsbench.util.secrets import mask_answer, redact, redact_json

_RESERVE_BYTES = 32 << 20


def agent_folder(root: Path, agent: str) -> Path:
    """Where an agent's runs go by default."""
    return root / "reports" / (re.sub(r"[^\w.@+-]+", "_", agent).strip(".") or "agent")


def new_run_folder(out: str, parent: Path) -> tuple[Path, int]:
    """Claim ``out``, or else a new folder in ``parent``. Gives it with its lock."""
    stamp = time.strftime("%Y%m%d-%H%M%S")
    for number in count(1):
        folder = Path(out).expanduser().resolve() if out else parent / (f"{stamp}-{number}" if number > 1 else stamp)
        try:
            folder.mkdir(parents=True, exist_ok=bool(out))
            break
        except OSError as problem:
            if out or not folder.is_dir():
                raise SettingsError(f"The run folder {folder} cannot be made: {problem.strerror}.") from None
    lock = lock_folder(folder)
    try:
        refuse_used(folder)
    except SettingsError:
        os.close(lock)
        raise
    return folder, lock


def refuse_used(folder: Path) -> None:
    if is_sweep(folder):
        raise SettingsError(
            f"{folder} already holds a sweep. Name another folder, or name its agents and use --dsbench-resume."
        )
    if any((folder / name).exists() for name in ("run.json", "results.jsonl")):
        raise SettingsError(f"{folder} already holds a run. Name another folder, or finish it with --dsbench-resume.")


def lock_folder(folder: Path) -> int:
    """Keep other writers out until the returned descriptor is closed or this process ends."""
    import fcntl

    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            time.sleep(0.1)  # `dsbench view` holds it for a moment, to see whether the run is under way.
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        raise SettingsError(f"Another process is still writing to {folder}. Wait for it, or stop it.") from None
    except OSError:
        pass  # Some network file systems cannot lock a folder.
    return descriptor


def write_records(run: StoredRun) -> None:
    """Write ``run.json``, and ``results.jsonl`` with one whole line for each result."""
    run.info.save(run.folder)
    write_whole(run.folder / "results.jsonl", _lines(result.to_json() for result in run.results))
    if run.spent:
        spends = [_spend(round(run.spent - run.estimated, 10), False), _spend(round(run.estimated, 10), True)]
        write_whole(run.folder / "spend.jsonl", _lines(spend for spend in spends if spend["cost"]))


class Journal:
    """``stop`` is told when the disk refuses a write. What cannot be stored even then raises ``Stopped``."""

    def __init__(self, run: StoredRun, stop: Callable[[str], None]) -> None:
        self.folder, self.info = run.folder, run.info
        self.spent, self.estimated = run.spent, run.estimated
        self.results: dict[Key, Result] = {(result.suite, result.name): result for result in run.results}
        self._stop = stop
        self._lock = threading.RLock()
        self._continued: set[Key] = set()
        self._needs_rewrite = self._closed = False
        try:
            write_records(run)
            # Given back when the disk fills, so that the answers under way can still be kept.
            self._reserve = tempfile.TemporaryFile(dir=run.folder)  # noqa: SIM115
        except OSError as problem:
            raise SettingsError(f"The run folder {run.folder} cannot be written: {problem.strerror}.") from None
        with suppress(OSError, AttributeError):
            os.posix_fallocate(self._reserve.fileno(), 0, min(_RESERVE_BYTES, shutil.disk_usage(run.folder).free // 3))

    def set_info(self, info: RunInfo) -> None:
        self.info = info
        with suppress(Stopped):
            self._try(lambda: info.save(self.folder))

    def add_cost(self, cost: float, estimated: bool) -> None:
        with self._lock, suppress(Stopped):
            self.spent += cost
            if estimated:
                self.estimated += cost
            if not self._closed:  # A reply can arrive after the run has ended.
                self._append(self.folder / "spend.jsonl", _spend(cost, estimated))

    def begin_episode(self, key: Key, steps: Sequence[Step]) -> None:
        """Have the episode's journal hold these steps and nothing else, such as the half line that a kill leaves."""
        if steps:
            self._continued.add(key)
            with suppress(Stopped):
                self._put(key, STEPS_FILE, _lines(map(_masked, steps)))
        else:
            self._continued.discard(key)
            (task_folder(self.folder, key) / STEPS_FILE).unlink(missing_ok=True)

    def add_step(self, key: Key, step: Step) -> None:
        self._append(task_folder(self.folder, key) / STEPS_FILE, _masked(step))

    def add_attempt(self, key: Key, attempt: Attempt) -> None:
        """Keep an answer and its transcript, before it is graded."""
        # An episode that went on from its journal, or is another run's, has counted the same replies again.
        is_repeated = key in self._continued or self.info.first_run
        earlier = self._episodes_usage(key, "earlier_usage", *(() if is_repeated else ("usage",)))
        record = asdict(replace(attempt, submission=None, transcript=()))
        for earlier_files in ("files", *FOLDERS):
            shutil.rmtree(task_folder(self.folder, key) / earlier_files, ignore_errors=True)
        for name, data in record.pop("files").items():
            self._put(key, f"files/{name}", data)
        record |= {"transcript": attempt.transcript, "earlier_usage": earlier and asdict(earlier)}
        if submission := attempt.submission:
            content = submission.content
            name = SUBMISSION_FILES[str if isinstance(content, str) else bytes]
            data, masked = mask_answer(content.encode(errors="surrogatepass") if isinstance(content, str) else content)
            self._put(key, name, data)
            record["submission"] = {"file": name, "is_reply": submission.is_reply}
            if masked:
                record["submission"]["masked"] = masked
        record = redact_json(record)
        for entry, data in stored_files(submission.files if submission else {}):
            self._put(key, entry["file"], data)
            record["submission"].setdefault("files", []).append(entry)
        self._put(key, "episode.json", json.dumps(record, indent=1).encode())
        if not (attempt.verdict and attempt.verdict.reward is None):
            (task_folder(self.folder, key) / STEPS_FILE).unlink(missing_ok=True)

    def add_result(self, result: Result, log: str = "", picture: str = "", evidence: Evidence | None = None) -> Result:
        """Gives it as stored: it replaces an earlier error, and takes over what that one cost."""
        key = result.suite, result.name
        with self._lock:
            result = replace(result, usage=self._episodes_usage(key, "earlier_usage", "usage") or result.usage)
            if earlier := self.results.get(key):
                result = replace(result, judge_usage=total_usage([earlier.judge_usage, result.judge_usage]))
                self._needs_rewrite = True
            if log or (task_folder(self.folder, key) / "grading.log").exists():
                self._put(key, "grading.log", redact(log).encode(errors="backslashreplace"))
            if picture:
                self._put(key, PICTURE_FILE, b64decode(picture))
            if evidence:
                record = asdict(evidence)
                if expected := record.pop("picture"):
                    self._put(key, EXPECTED_PICTURE_FILE, b64decode(expected))
                self._put(key, EVIDENCE_FILE, json.dumps(redact_json(record), indent=1).encode())
            self._append(self.folder / "results.jsonl", result.to_json())
            self.results[key] = result
            return result

    def close(self) -> StoredRun:
        with self._lock:
            self._closed = True
            self._reserve.close()
            results = [self.results[key] for key in self.info.items if key in self.results]
            run = StoredRun(self.folder, self.info, results, self.spent, self.estimated)
            if self._needs_rewrite:
                with suppress(Stopped):
                    self._try(lambda: write_records(run))
            return run

    def _episodes_usage(self, key: Key, *names: str) -> Usage | None:
        """The sum of these fields of the item's ``episode.json``."""
        record = read_episode(self.folder, key) or {}
        return total_usage(Usage(**record[name]) for name in names if record.get(name))

    def _put(self, key: Key, name: str, data: bytes) -> None:
        def write() -> None:
            (task_folder(self.folder, key) / name).parent.mkdir(parents=True, exist_ok=True)
            write_whole(task_folder(self.folder, key) / name, data)

        self._try(write)

    def _append(self, path: Path, record: Mapping[str, Any]) -> None:
        def write() -> None:
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("ab", buffering=0) as file:
                size, data = file.tell(), _lines([record])
                try:
                    while data:
                        data = data[file.write(data) :]
                except OSError:
                    file.truncate(size)  # Half a line would spoil the next one.
                    raise

        self._try(write)

    def _try(self, write: Callable[[], None]) -> None:
        for _ in range(2):  # The second time, with the reserve given back.
            try:
                write()
                return
            except OSError as problem:
                reason = f"the run folder {self.folder} cannot be written: {problem.strerror}"
                self._stop(reason)
                self._reserve.close()
        self._needs_rewrite = True
        raise Stopped(reason)


def _masked(step: Step) -> Step:
    """A command must run again as the model wrote it, so a step is masked as an answer is."""
    data, masked = mask_answer(json.dumps(step).encode())
    return {"kind": "masked", "json": data.decode(), "masked": masked} if masked else step


def _spend(cost: float, estimated: bool) -> dict[str, Any]:
    return {"cost": cost, "estimated": True} if estimated else {"cost": cost}


def _lines(records: Iterable[Mapping[str, Any]]) -> bytes:
    return "".join(json.dumps(record) + "\n" for record in records).encode()
