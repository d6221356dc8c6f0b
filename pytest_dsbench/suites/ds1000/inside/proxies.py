"""Stand-ins, in the checker, for objects of the solution's that are not data, such as functions and fitted models.

A stand-in equals only itself and does no arithmetic. Through it the tests may do only what they do to the
reference's objects. Otherwise a result could answer ``result.equals(expected)`` itself.
"""

import sys
from collections.abc import Callable, Collection, Sequence
from typing import Any, NoReturn

Ask = Callable[..., Any]
_HARMLESS = frozenset({"__len__", "__iter__", "__next__", "__int__", "__float__", "__bool__", "__str__", "__array__"})
"""These give data, and are told nothing."""
_GUARDED = frozenset({"__call__", "__getitem__", "__contains__"})
_DATA_PACKAGES = ("builtins", "numpy", "pandas", "polars", "scipy.sparse", "tensorflow", "torch._C", "matplotlib")
_DATA_CLASSES = {"builtins": ("str", "list", "dict", "set"), "numpy": ("ndarray",), "torch": ("Tensor",)}
_DATA_CLASSES |= dict.fromkeys(("pandas", "polars"), ("DataFrame", "Series"))


class Permissions:
    """Which attributes and operations the tests may use."""

    def __init__(self, known: Collection[str] | None, find_out: Callable[[], NoReturn] | None) -> None:
        """With no ``find_out``, the solution is the reference: all is allowed, and noted in ``used``."""
        self._known, self._find_out = known, find_out
        self.used: set[str] = set()

    def allow(self, name: str) -> bool:
        if self._find_out is None:
            self.used.add(name)
            return True
        if self._known is None:
            self._find_out()
        if name in self._known:
            return True
        # The tests may take another branch for another model. Where they expect data, there is no such branch.
        expects_object = any(known not in _GUARDED for known in self._known)
        return expects_object and not name.startswith("_") and not _is_data_attribute(name)


class Proxies:
    def __init__(self, permissions: Permissions, attribute: Ask, operate: Ask) -> None:
        self._permissions, self._attribute, self._operate = permissions, attribute, operate
        self._made: dict[tuple[str, int], object] = {}
        self._numbers: dict[int, int] = {}

    def number_of(self, value: object) -> int | None:
        return self._numbers.get(id(value))

    def refer(self, tag: str, number: int, lineage: Sequence[str], operations: Sequence[str]) -> object:
        """A callback is an object inside a figure. It can be called, as a tick's formatter is, and nothing else."""
        if (tag, number) not in self._made:
            made = _Callback(self._operate) if tag == "callback" else self._proxy(lineage, operations)
            self._made[tag, number], self._numbers[id(made)] = made, int(number)
        return self._made[tag, number]

    def _proxy(self, lineage: Sequence[str], operations: Sequence[str]) -> object:
        allow, title = self._permissions.allow, lineage[0].rpartition(":")[2].rpartition(".")[2]

        def attribute(proxy: object, name: str) -> object:
            if (name.startswith("__") and name not in ("__name__", "__doc__")) or not allow(name):
                raise AttributeError(f"the {title} that the solution gave is not data, and offers no {name}")
            return self._attribute(proxy, name)

        def operation(name: str) -> Callable[..., object]:
            def operate(proxy: object, /, *arguments: object, **keywords: object) -> object:
                if name in _GUARDED and not allow(name):
                    raise TypeError(f"the {title} that the solution gave is not data, and offers no {name}")
                return self._operate(name, proxy, *((arguments, keywords) if name in _GUARDED else ((), {})))

            return operate

        def claimed_class(proxy: object) -> type:
            kind = next(filter(None, map(_library_class, lineage)), None)
            return kind if kind and allow("__class__") else type(proxy)

        members: dict[str, Any] = {name: operation(name) for name in (_HARMLESS | _GUARDED).intersection(operations)}
        members |= {"__getattr__": attribute, "__class__": property(claimed_class), "__slots__": ("__weakref__",)}
        return type(title, (), members | {"__repr__": lambda _: f"<{title}>"})()


class _Callback:
    def __init__(self, operate: Ask) -> None:
        self._operate = operate

    def __call__(self, *arguments: object, **keywords: object) -> object:
        return self._operate("__call__", self, arguments, keywords, draws=False)

    def __deepcopy__(self, _: object) -> object:
        return self


def _library_class(path: str) -> type | None:
    """For ``isinstance``. Nothing is imported for it, and no object may pass for data."""
    module, _, name = path.partition(":")
    if f"{module}.".startswith(tuple(f"{package}." for package in _DATA_PACKAGES)) or path == "torch:Tensor":
        return None
    kind = vars(sys.modules[module]).get(name) if module in sys.modules else None
    return kind if isinstance(kind, type) and kind.__module__ == module else None


def _is_data_attribute(name: str) -> bool:
    loaded = [(sys.modules[module], kinds) for module, kinds in _DATA_CLASSES.items() if module in sys.modules]
    return any(hasattr(getattr(module, kind), name) for module, kinds in loaded for kind in kinds)
