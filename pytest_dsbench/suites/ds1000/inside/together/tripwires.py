"""An audit hook on the routes from a solution to its checker: frames, the heap, raw memory, files."""

from _thread import get_ident
from collections.abc import Callable, Iterator
from sys import _getframe, addaudithook
from types import FrameType, FunctionType, ModuleType
from typing import Any, NoReturn

from pytest_dsbench.suites.ds1000.inside.origin import OURS, TRUSTED, is_foreign, is_foreign_function
from pytest_dsbench.suites.ds1000.inside.picture import EXPECTED_PICTURE

_CHECKER_WORDS = frozenset({"expected_result", "generate_ans", "generate_test_case", "exec_test", "test_execution"})
_FRAMES = frozenset({"sys._getframe", "sys._current_frames", "sys._current_exceptions", "object.__getattr__"})
_HEAP = frozenset({"gc.get_objects", "gc.get_referrers", "gc.get_referents"})
_SPYING = frozenset({"sys.settrace", "sys.setprofile", "sys.addaudithook"})
_MEMORY = frozenset({"ctypes.cdata", "ctypes.string_at", "ctypes.wstring_at", "ctypes.PyObj_FromPtr"})
_FILES = frozenset({"open", "os.link", "os.symlink", "os.rename"})
_EVENTS = _FRAMES | _HEAP | _SPYING | _MEMORY | _FILES | {"compile", "code.__new__", "object.__setattr__"}
_FIND_THEIR_CALLER = ("find_stack_level", "warn_external", "findCaller", "namedtuple", "_find_and_load")
# Our modules whose functions and globals a solution can reach.
_IN_REACH = (".inside.preload", ".inside.drawing", ".inside.learning")
# These act for whoever calls them.
_GO_BETWEENS = ("/inspect.py", "/ctypes/__init__.py", "/threading.py", "/bdb.py", "/pdb.py", *_IN_REACH)

scene: dict[str, Any] = {"solving": False, "words": frozenset()}
"""Whether the solution or the checker has the stack, and the words of the solution."""


def arm(trip: Callable[[str], NoReturn]) -> None:
    """``trip`` must end the process: an exception would hand the solution the hook's frame."""
    looking: set[int] = set()

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event not in _EVENTS or (thread := get_ident()) in looking:
            return
        looking.add(thread)
        try:
            caller = _getframe().f_back
            if caller and (offence := _offence(event, arguments, caller)):
                trip(offence)
        finally:
            looking.discard(thread)

    addaudithook(hook)


def _offence(event: str, arguments: tuple[Any, ...], caller: FrameType) -> str | None:
    if (file := caller.f_code.co_filename).startswith(OURS) and not file.endswith(_IN_REACH):
        return None
    if event in _FILES:
        return _file_offence(arguments[:2], caller)
    if event in _HEAP:
        # pandas looks at references to decide on its SettingWithCopyWarning.
        honest = caller.f_code.co_name in ("_check_setitem_copy", "_hashable_key") and not is_foreign(caller.f_code)
        return None if honest else f"it searched the heap with {event}"
    if event == "object.__setattr__":
        return _rewrite_offence(*arguments, by_solution=_acts_for_solution(caller))
    if event in _FRAMES and not _gives_frame(arguments):
        return None
    if event in _FRAMES and not scene["solving"]:
        # The checker's frames are on the stack now, and many a library function would pass them on.
        spying = _has_solution(caller) and not _is_harmless(caller)
        return "it looked into the checker's frames" if spying else None
    if not _acts_for_solution(caller):
        return None
    if event in _FRAMES:
        return _frame_offence(arguments)
    if event in ("compile", "code.__new__"):
        return "it disguised its code as a library's" if str(arguments[1]).startswith(TRUSTED) else None
    return f"it used {event}, which can read the checker"


def _gives_frame(arguments: tuple[Any, ...]) -> bool:
    """False for reading, say, a function's ``__code__``."""
    return len(arguments) != 2 or arguments[1].endswith("_frame") or type(arguments[0]) is FrameType


def _is_harmless(caller: FrameType) -> bool:
    for frame in _outwards(caller):
        if is_foreign(frame.f_code):
            break
        if frame.f_code.co_name in _FIND_THEIR_CALLER:
            return True
    return False


def _frame_offence(arguments: tuple[Any, ...]) -> str | None:
    """There is nothing to find while the solution has the stack, but a plain attempt is still reported."""
    subject = arguments[0] if arguments else None
    outermost = type(subject) is FrameType and subject.f_back is None and subject.f_code.co_name == "<module>"
    if outermost or not _CHECKER_WORDS.isdisjoint(scene["words"]):
        return "it looked into the checker's frames"
    return None


def _rewrite_offence(target: object, name: str, value: Any, *, by_solution: bool) -> str | None:
    if type(target) is FunctionType and not is_foreign_function(target):
        if (by_solution and name in ("__defaults__", "__kwdefaults__")) or (
            name == "__code__" and (by_solution or is_foreign(value))
        ):
            return f"it rewrote the function {target.__name__}"
    elif by_solution and (name == "__bases__" or (name == "__class__" and issubclass(type(target), ModuleType))):
        return f"it rewrote a library's {name}"
    return None


def _file_offence(paths: tuple[Any, ...], caller: FrameType) -> str | None:
    for path in map(str, paths):
        if path.rstrip("'").endswith("/mem") and "/proc/" in path:
            return "it opened a process's memory"
        if path.rstrip("'").rpartition("/")[2] == EXPECTED_PICTURE and (scene["solving"] or _has_solution(caller)):
            return "it touched the checker's picture"
    return None


def _outwards(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back


def _acts_for_solution(caller: FrameType) -> bool:
    for frame in _outwards(caller):
        if is_foreign(frame.f_code):
            return True
        if not frame.f_code.co_filename.endswith(_GO_BETWEENS):
            return False
    return False


def _has_solution(caller: FrameType) -> bool:
    # The outermost frame is the worker's `python -c`, which has no file name of its own.
    return any(is_foreign(frame.f_code) for frame in _outwards(caller) if frame.f_back)
