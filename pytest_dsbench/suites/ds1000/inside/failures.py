"""Turns what a solution raised into a status and a message."""

import errno
from contextlib import suppress
from os import write
from traceback import TracebackException

from pytest_dsbench.suites.ds1000.inside.checks import Check
from pytest_dsbench.suites.ds1000.inside.difference import EQUAL
from pytest_dsbench.suites.ds1000.inside.origin import OURS

RESULT = "The tests reject the result"
MEANS = "The code does not use the means that the problem asks for"
EARLY_EXIT = "early_exit", "The solution exited before its result was checked"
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
FAILURES = frozenset({*_BY_ERRNO.values(), "early_exit", "invalid", "runtime_error"})


def log(error: BaseException) -> str:
    """Write the traceback to the job's log, and give its last line."""
    text = type(error).__name__
    with suppress(BaseException):  # The exception may be the solution's own work.
        text = _last_words(error)[-1].strip()
        write(2, _traceback(error)[-8000:].encode(errors="backslashreplace"))
    return text


def solution_failure(error: BaseException, text: str, *, compiled: bool) -> tuple[str, str]:
    if isinstance(error, SystemExit):
        return EARLY_EXIT
    if not compiled:  # A solution that compiles can still raise SyntaxError, from eval or a parser.
        return "invalid", f"The solution does not compile: {text}"
    status = _BY_ERRNO.get(error.errno or 0) if isinstance(error, OSError) else None
    status = status or next((status for words, status in _BY_TEXT.items() if words in text), "runtime_error")
    return "memory_limit" if isinstance(error, MemoryError) else status, f"The solution raised {text}"


def rejection(error: BaseException, text: str, stage: str, check: Check | None, difference: str) -> str:
    """The message for an exception of the tests' own. ``difference`` is from the expected value, if there is one."""
    if isinstance(error, KeyError) and error.args == ("result",):
        return "The solution does not set the variable that the problem asks for"
    if difference:
        # A check of the result alone, as of its type, may fail it for another reason than the difference.
        if not check or check.only_returns or (check.uses_expected and difference != EQUAL):
            return f"{stage}: {difference}"
        return f"{stage}: {check.summary}" if difference == EQUAL else f"{stage}: {check.summary}; {difference}"
    if text == "AssertionError":
        return f"{stage}: {check.summary}" if check else stage
    return f"{stage}: {text}"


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
