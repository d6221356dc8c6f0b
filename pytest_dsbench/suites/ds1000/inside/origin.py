"""Tells a solution's code from everyone else's."""

SOLUTION = "<solution>"
CHECKER = "<checker>"
OURS = "<dsbench>"


def module_of(kind: type) -> str:
    """A class that ``type()`` makes in a solution has none, as its globals have no ``__name__``."""
    return str(getattr(kind, "__module__", ""))
