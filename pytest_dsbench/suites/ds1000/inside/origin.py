"""Tells a solution's code from everyone else's."""

from sys import path
from types import CodeType, FunctionType

SOLUTION = "<solution>"
CHECKER = "<checker>"
OURS = "<dsbench>"
LIBRARIES = tuple(f"{folder}/" for folder in path)
TRUSTED = (*LIBRARIES, CHECKER, OURS, "<frozen")


def module_of(kind: type) -> str:
    """A class that ``type()`` makes in a solution has none, as its globals have no ``__name__``."""
    return str(getattr(kind, "__module__", ""))


def is_foreign(code: CodeType) -> bool:
    """True for the solution, for what it compiles, and for modules that it writes."""
    return not code.co_filename.startswith(TRUSTED)


def is_foreign_function(value: object) -> bool:
    return type(value) is FunctionType and is_foreign(value.__code__)


def words_of(code: CodeType) -> set[str]:
    """Every name and string in ``code``."""
    words = set(code.co_names)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            words |= words_of(constant)
        elif isinstance(constant, str):
            words.add(constant)
    return words
