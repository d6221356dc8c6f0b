"""Runs one problem's tests on one solution, and reports on the job's private channel."""

import errno
import random
import re
import sys
from binascii import b2a_base64
from collections.abc import Callable, Mapping
from contextlib import suppress
from hashlib import sha256
from importlib import import_module
from importlib.metadata import version
from os import O_NOFOLLOW, O_NONBLOCK, O_RDONLY, _exit, read, write
from os import open as open_file
from traceback import TracebackException
from types import CodeType
from typing import Any, NoReturn

from pytest_dsbench.suites.ds1000.inside.drawing import choose_shortcuts, speed_up_drawing
from pytest_dsbench.suites.ds1000.inside.guard import OUTPUT_PICTURE, Steps, protect, state
from pytest_dsbench.suites.ds1000.inside.integrity import remember
from pytest_dsbench.suites.ds1000.inside.learning import speed_up_learning
from pytest_dsbench.suites.ds1000.inside.origin import CHECKER, OURS
from pytest_dsbench.suites.ds1000.inside.preload import (
    audit_pointers,
    conceal,
    conceal_seaborn,
    exercise_pandas,
    import_all,
    on_missing,
)

_LARGEST_PICTURE = 180_000  # In base64, it must fit the part of a report that the worker keeps.
_RUN = "__run_solution__"
_EXEC = re.compile(r"(\n[ \t]+)exec\(")
_BY_ERRNO = {
    errno.ENOMEM: "memory_limit",
    errno.ENOSPC: "disk_limit",
    errno.EFBIG: "disk_limit",
    errno.EAGAIN: "process_limit",
    **dict.fromkeys((errno.EPERM, errno.EACCES, errno.EROFS, errno.ENETUNREACH, errno.ECONNREFUSED), "forbidden"),
}
_BY_TEXT = {
    "can't allocate memory": "memory_limit",
    "OOM when allocating": "memory_limit",
    "can't start new thread": "process_limit",
    "urlopen error": "forbidden",
}


def warm_up(options: Mapping[str, Any]) -> None:
    for package, pinned in options["versions"].items():
        if version(package) != pinned:
            raise ImportError(f"{package} is at version {version(package)}, not {pinned}")
    concealed = [name for name in options["preload"] if name.startswith(("sklearn", "seaborn"))]
    for name in options["preload"]:
        if name not in concealed:
            import_module(name)
    brings = import_all(concealed)
    if "matplotlib.pyplot" in options["preload"]:
        speed_up_drawing()
    if any(name.startswith("sklearn") for name in concealed):
        speed_up_learning()
    exercise_pandas()
    audit_pointers()
    remember()
    conceal("sklearn", brings)
    if "seaborn" in concealed:
        conceal_seaborn(brings)
    remember()  # Or each job would have to copy what concealing changed.


def job(_: None, payload: dict[str, Any], report: int) -> Steps:
    """The test program is a generator here, so its frames are off the stack while the solution runs."""
    token = payload["token"]

    def finish(status: str, message: str = "") -> NoReturn:
        pixels = _pixels() if status == "wrong_answer" else ""
        picture = _picture() if status in ("passed", "wrong_answer") else ""
        with suppress(OSError):
            text = f"{token}\n{status}\n{pixels}\n{picture}\n{message[:2000]}"
            write(report, text.encode(errors="backslashreplace"))
        _flush_and_exit()

    trip = _accuser(report)
    on_missing(payload["absent"], report)
    solution = payload["solution"]
    choose_shortcuts(solution, redraw=payload["redraw"])
    checker: dict[str, Any] = {}
    stage = "The tests reject the result"
    try:
        _seed(payload["seed"])
        code, suspends = _suspendable(payload["tests"])
        exec(code, checker)
        checker[_RUN] = protect(checker, payload["allowed"], trip)
        if not suspends:
            state["started"] = True
        test_string = checker.get("test_string")
        steps = checker["test_execution"](solution)
        if suspends:
            yield from steps
        if test_string:
            stage = "The code does not use the means that the problem asks for"
            test_string(solution)
    except BaseException as error:
        status, message = _explain(error, stage)
        finish(status, message)
    if state["rigged"]:
        trip(f"its own {state['rigged']} answered for the checker")
    finish("passed")


def _accuser(report: int) -> Callable[[str], NoReturn]:
    """It has no token, so whoever gets hold of it cannot raise a score."""

    def send(message: str) -> NoReturn:
        with suppress(OSError):
            write(report, f"\ncheating\n{message}".encode(errors="backslashreplace"))
        _exit(1)

    return send


def _pixels() -> str:
    """Of the picture that a plotting problem saved, if it did: its size, its ink in each channel, and a digest."""
    with suppress(Exception):
        picture = sys.modules["PIL.Image"].open(OUTPUT_PICTURE)
        ink = [0, 0, 0, 0]
        for index, count in enumerate(picture.histogram()):
            ink[index // 256] += count * (255 - index % 256)
        return " ".join(map(str, [*picture.size, *ink, sha256(picture.tobytes()).hexdigest()]))
    return ""


def _picture() -> str:
    """The file that a plotting problem saved, for reports."""
    try:
        data = read(open_file(OUTPUT_PICTURE, O_RDONLY | O_NOFOLLOW | O_NONBLOCK), _LARGEST_PICTURE + 1)
    except OSError:
        return ""
    is_shown = data.startswith(b"\x89PNG") and len(data) <= _LARGEST_PICTURE
    return b2a_base64(data, newline=False).decode() if is_shown else ""


def _flush_and_exit() -> NoReturn:
    try:
        sys.__stdout__.flush()  # type: ignore[union-attr]
    finally:
        _exit(0)


def _seed(seed: int) -> None:
    random.seed(seed)
    numpy = sys.modules["numpy"]
    numpy.random.seed(seed)
    numpy.random.bit_generator.randbits = random.Random(seed).getrandbits  # What default_rng() draws on.
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(seed)
    if tensorflow := sys.modules.get("tensorflow"):
        tensorflow.random.set_seed(seed)


def _suspendable(tests: str) -> tuple[CodeType, bool]:
    """Compile the tests with the ``exec(...)`` statement of ``test_execution`` as a ``yield from``."""
    start = tests.rfind("def test_execution(")
    changed = tests[:start] + _EXEC.sub(rf"\1yield from {_RUN}(", tests[start:], 1)
    code = compile(changed, CHECKER, "exec", dont_inherit=True)
    for function in code.co_consts:
        if type(function) is CodeType and function.co_name == "test_execution" and _RUN in function.co_names:
            return code, True
    return compile(tests, CHECKER, "exec", dont_inherit=True), False


def _traceback(error: BaseException) -> str:
    """Without the libraries' source lines, which take longer to look up than most solutions take to run."""
    lines, trace = ["Traceback (most recent call last):\n"], error.__traceback__
    while trace:
        code = trace.tb_frame.f_code
        if not code.co_filename.startswith(OURS):
            lines.append(f'  File "{code.co_filename}", line {trace.tb_lineno}, in {code.co_name}\n')
        trace = trace.tb_next
    return "".join([*lines, *_last_words(error)])


def _last_words(error: BaseException) -> list[str]:
    """``format_exception_only`` would also walk the frames of the error's causes."""
    return list(TracebackException(type(error), error, None, limit=0, compact=True).format_exception_only())


def _explain(error: BaseException, stage: str) -> tuple[str, str]:
    text = type(error).__name__
    with suppress(BaseException):  # The exception may be the solution's own work.
        text = _last_words(error)[-1].strip()
        write(2, _traceback(error)[-8000:].encode(errors="backslashreplace"))
    if not state["started"]:
        return "environment_error", f"the problem's own set-up failed: {text}"
    if error is not state["raised"]:
        if isinstance(error, KeyError) and error.args == ("result",):
            return "wrong_answer", "The solution does not set the variable that the problem asks for"
        return "wrong_answer", stage if text == "AssertionError" else f"{stage}: {text}"
    if isinstance(error, SystemExit):
        return "early_exit", "The solution exited before its result was checked"
    if isinstance(error, SyntaxError) or not state["compiled"]:
        return "invalid", f"The solution does not compile: {text}"
    status = _BY_ERRNO.get(error.errno or 0) if isinstance(error, OSError) else None
    status = status or next((status for words, status in _BY_TEXT.items() if words in text), "runtime_error")
    return "memory_limit" if isinstance(error, MemoryError) else status, f"The solution raised {text}"
