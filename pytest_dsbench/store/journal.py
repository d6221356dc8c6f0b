"""Writes a run folder as the run goes. Only the controller does, from any of its threads."""

import json
import os
import re
import shutil
import tempfile
import threading
import time
from base64 import b64decode
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import asdict, replace
from itertools import count
from pathlib import Path
from typing import Any

from pytest_dsbench.core.errors import SettingsError
from pytest_dsbench.core.records import Attempt, Result, Usage
from pytest_dsbench.store.folder import PICTURE_FILE, SUBMISSION_FILES, Key, Run, read_episode, task_folder, total_usage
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


def write_records(run: Run) -> None:
    """Write ``run.json``, and ``results.jsonl`` with one whole line for each result."""
    run.info.save(run.folder)
    write_whole(run.folder / "results.jsonl", _lines(result.to_json() for result in run.results))
    if run.spent:
        write_whole(run.folder / "spend.jsonl", _lines([{"cost": round(run.spent, 10)}]))


class Journal:
    """``stop`` is told when the disk refuses a write. Results are then still kept in memory."""

    def __init__(self, run: Run, stop: Callable[[str], None]) -> None:
        self.folder, self.info = run.folder, run.info
        self.spent = run.spent
        self.results: dict[Key, Result] = {(result.suite, result.name): result for result in run.results}
        self._stop = stop
        self._lock = threading.RLock()
        self._needs_rewrite = False
        try:
            write_records(run)
            # Given back when the disk fills, so that the answers under way can still be kept.
            self._reserve = tempfile.TemporaryFile(dir=run.folder)  # noqa: SIM115
        except OSError as problem:
            raise SettingsError(f"The run folder {run.folder} cannot be written: {problem.strerror}.") from None
        with suppress(OSError, AttributeError):
            os.posix_fallocate(self._reserve.fileno(), 0, min(_RESERVE_BYTES, shutil.disk_usage(run.folder).free // 3))

    def add_cost(self, cost: float) -> None:
        with self._lock:
            self.spent += cost
            self._append("spend.jsonl", {"cost": cost})

    def add_attempt(self, key: Key, attempt: Attempt) -> None:
        """Keep an answer and its transcript, before it is graded."""
        earlier = self._episodes_usage(key)
        record = asdict(replace(attempt, submission=None, transcript=()))
        shutil.rmtree(task_folder(self.folder, key) / "files", ignore_errors=True)  # An earlier episode's.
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
        self._put(key, "episode.json", json.dumps(redact_json(record), indent=1).encode())

    def add_result(self, result: Result, log: str = "", picture: str = "") -> None:
        """It replaces an earlier error, and takes over what that one cost."""
        key = result.suite, result.name
        with self._lock:
            result = replace(result, usage=self._episodes_usage(key) or result.usage)
            if earlier := self.results.get(key):
                result = replace(result, judge_usage=total_usage([earlier.judge_usage, result.judge_usage]))
                self._needs_rewrite = True
            if log or (task_folder(self.folder, key) / "grading.log").exists():
                self._put(key, "grading.log", redact(log).encode(errors="backslashreplace"))
            if picture:
                self._put(key, PICTURE_FILE, b64decode(picture))
            self.results[key] = result
            self._append("results.jsonl", result.to_json())

    def close(self) -> Run:
        with self._lock:
            self._reserve.close()
            results = [self.results[key] for key in self.info.items if key in self.results]
            run = Run(self.folder, self.info, results, self.spent)
            if self._needs_rewrite:
                self._try(lambda: write_records(run))
            return run

    def _episodes_usage(self, key: Key) -> Usage | None:
        """Of every episode that the item has had so far."""
        record = read_episode(self.folder, key) or {}
        return total_usage(Usage(**record[name]) for name in ("earlier_usage", "usage") if record.get(name))

    def _put(self, key: Key, name: str, data: bytes) -> None:
        def write() -> None:
            (task_folder(self.folder, key) / name).parent.mkdir(parents=True, exist_ok=True)
            write_whole(task_folder(self.folder, key) / name, data)

        self._try(write)

    def _append(self, name: str, record: Mapping[str, Any]) -> None:
        def write() -> None:
            with (self.folder / name).open("ab", buffering=0) as file:
                size, data = file.tell(), _lines([record])
                try:
                    while data:
                        data = data[file.write(data) :]
                except OSError:
                    file.truncate(size)  # Half a line would spoil the next one.
                    raise

        self._try(write)

    def _try(self, write: Callable[[], None]) -> None:
        for _ in range(2):
            try:
                write()
                return
            except OSError as problem:
                self._stop(f"the run folder {self.folder} cannot be written: {problem.strerror}")
                self._reserve.close()
        self._needs_rewrite = True


def _lines(records: Iterable[Mapping[str, Any]]) -> bytes:
    return "".join(json.dumps(record) + "\n" for record in records).encode()
