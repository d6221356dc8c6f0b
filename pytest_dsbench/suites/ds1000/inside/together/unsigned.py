"""Reports without the job's token. A solution can reach these functions, so their module refers to nothing else."""

from collections.abc import Callable
from contextlib import suppress
from os import _exit, write
from typing import NoReturn


def unsigned(word: str, report: int) -> Callable[[str], NoReturn]:
    def send(message: str) -> NoReturn:
        with suppress(OSError):
            write(report, f"\n{word}\n{message}".encode(errors="backslashreplace"))
        _exit(1)

    return send
