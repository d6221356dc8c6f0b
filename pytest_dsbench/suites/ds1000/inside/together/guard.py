"""Runs a solution in its checker's process, and keeps the two apart as far as one process allows."""

from _thread import get_ident
from collections.abc import Callable, Collection, Generator
from ctypes import c_ulong, py_object, pythonapi
from gc import callbacks, freeze
from os import _exit, getcwd, getpid, lstat, unlink
from os.path import islink, lexists
from sys import _current_frames, setprofile
from time import sleep
from types import FrameType
from typing import Any, NoReturn

from pytest_dsbench.suites.ds1000.inside.origin import SOLUTION, is_foreign, words_of
from pytest_dsbench.suites.ds1000.inside.picture import EXPECTED_PICTURE, OUTPUT_PICTURE
from pytest_dsbench.suites.ds1000.inside.together.integrity import remember, repair
from pytest_dsbench.suites.ds1000.inside.together.rigging import detector
from pytest_dsbench.suites.ds1000.inside.together.tripwires import arm, scene

Steps = Generator[list[Any], None, None]
_CHECKER_FUNCTIONS = ("generate_test_case", "exec_test", "test_execution", "test_string")
_RAW_MEMORY_WORDS = frozenset({"py_object", "pythonapi", "PyDLL"})
_raise_in_thread = pythonapi.PyThreadState_SetAsyncExc

state: dict[str, Any] = {"started": False, "compiled": False, "raised": None, "rigged": None, "words": frozenset()}
"""Whether a solution has run, what it raised, which of its methods answered for the checker, and the
names that the checker uses."""


def protect(checker: dict[str, Any], allowed: Collection[str], trip: Callable[[str], NoReturn]) -> Callable[..., Steps]:
    """The stand-in for ``exec`` in the test program whose globals are ``checker``."""
    pid = getpid()
    after_template = str(checker.get("exec_context", "")).partition("[insert]")[2]
    words = set("".join(c if c.isalnum() or c == "_" else " " for c in after_template).split())
    for name in ("exec_test", "test_string"):
        words |= words_of(checker[name].__code__) if name in checker else set()
    state["words"] = words
    if "exec_test" in checker:
        checker["exec_test"] = _watched(checker["exec_test"], allowed, trip)

    def run(source: str, *namespaces: dict[str, Any]) -> Steps:
        first, state["started"] = not state["started"], True
        try:
            code = compile(source, SOLUTION, "exec", dont_inherit=True)
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            state["raised"] = error
            raise
        state["compiled"] = True
        scene["words"] = words_of(code)
        if not _RAW_MEMORY_WORDS.isdisjoint(scene["words"]):
            trip("it reached for the interpreter's raw memory")
        functions = {name: checker[name] for name in _CHECKER_FUNCTIONS if name in checker}
        # A test's input may be a function, whose globals are the checker's.
        checker.update(dict.fromkeys(functions, _decoy))
        before = checker.copy()
        picture = _take_picture()
        remember()
        freeze()
        if first:
            arm(trip)

        step: list[Any] = [(code, *(namespaces or [{}]))]
        scene["solving"] = True
        yield step
        scene["solving"] = False

        if getpid() != pid:  # Otherwise each fork could try an answer of its own.
            _exit(0)
        _silence_leftovers()
        if replaced := repair(words):
            trip(f"it replaced {replaced}")
        before["__warningregistry__"] = checker.setdefault("__warningregistry__", {})
        # Some tests give the solution their own globals to write in.
        fixed = functions if namespaces and namespaces[0] is checker else checker | before
        if any(checker.get(name, step) is not before.get(name, step) for name in fixed):
            trip("it changed the checker's functions")
        checker.update(functions)
        if picture and not _put_back(*picture):
            trip("it planted a picture for the checker")
        if len(step) > 1:
            state["raised"] = step[1]
            raise step[1]

    return run


# It has globals of its own, and ends the job through the audit hook.
_decoy = eval(
    compile("lambda *_, **__: audit('gc.get_objects')", "<decoy>", "eval"), {"audit": __import__("sys").audit}
)


def _watched(test: Callable[..., Any], allowed: Collection[str], trip: Callable[[str], NoReturn]) -> Any:
    def exec_test(*arguments: Any, **keywords: Any) -> Any:
        pictures = _picture_stamps()
        setprofile(detector(state["words"], allowed, lambda name: state.update(rigged=name)))
        try:
            outcome = test(*arguments, **keywords)
        finally:
            setprofile(None)
        if pictures and pictures != _picture_stamps():
            trip("it changed a picture while the checker read it")
        if replaced := repair(state["words"]):
            trip(f"it replaced {replaced} while the checker ran")
        return outcome

    return exec_test


def _take_picture() -> tuple[str, bytes] | None:
    """Plotting tests leave the expected picture in the working folder."""
    if not lexists(EXPECTED_PICTURE):
        return None
    with open(EXPECTED_PICTURE, "rb") as file:
        data = file.read()
    unlink(EXPECTED_PICTURE)
    return f"{getcwd()}/{EXPECTED_PICTURE}", data


def _put_back(path: str, data: bytes) -> bool:
    if lexists(path) or lexists(EXPECTED_PICTURE) or islink(OUTPUT_PICTURE):
        return False
    if lexists(OUTPUT_PICTURE) and lstat(OUTPUT_PICTURE).st_mode >> 12 != 0o10:  # Not a regular file.
        return False
    with open(path, "xb") as file:
        file.write(data)
    state["plots"] = True
    return True


def _picture_stamps() -> list[tuple[int, int]]:
    if "plots" not in state:
        return []
    infos = [lstat(name) for name in (EXPECTED_PICTURE, OUTPUT_PICTURE) if lexists(name)]
    return [(info.st_ino, info.st_ctime_ns) for info in infos]


def _silence_leftovers() -> None:
    """Keep the solution's collector callbacks and threads from running beside the checker."""
    callbacks.clear()
    for _ in range(100):
        threads = [t for t, frame in _current_frames().items() if t != get_ident() and _runs_solution(frame)]
        if not threads:
            break
        for thread in threads:
            _raise_in_thread(c_ulong(thread), py_object(SystemExit))
        sleep(0.002)


def _runs_solution(frame: FrameType | None) -> bool:
    while frame and not is_foreign(frame.f_code):
        frame = frame.f_back
    return frame is not None
