"""The checker's side of the solution's process: sends it work, and reads its replies with suspicion."""

import builtins
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from importlib import import_module
from typing import Any, NoReturn

from pytest_dsbench.suites.ds1000.inside.channel import Channel, Garbled
from pytest_dsbench.suites.ds1000.inside.data.arrays import masked_as_nan
from pytest_dsbench.suites.ds1000.inside.data.codec import Unreadable, loads
from pytest_dsbench.suites.ds1000.inside.failures import FAILURES
from pytest_dsbench.suites.ds1000.inside.inputs import pickled
from pytest_dsbench.suites.ds1000.inside.picture import has_pixels
from pytest_dsbench.suites.ds1000.inside.proxies import Permissions, Proxies
from pytest_dsbench.suites.ds1000.inside.surroundings import Surroundings, open_figures

Finish = Callable[[str, str], NoReturn]


class SamePicture(BaseException):
    """The solution has drawn the reference's picture, so the rest of the tests need not run."""


class Remote:
    """``finish`` ends the job with a status and a message. An exception would not do: tests catch those."""

    def __init__(
        self,
        channel: Channel,
        payload: Mapping[str, Any],
        permissions: Permissions,
        finish: Finish,
        surroundings: Surroundings,
    ) -> None:
        self._channel, self._payload, self._finish = channel, payload, finish
        self._proxies = Proxies(permissions, self._attribute, self._operate)
        self._surroundings = surroundings
        self._figures: dict[int, object] = {}
        """Those that came from the solution."""
        self._pixels: str = payload["pixels"]
        """The reference picture's. Figures are slow to send, so they stay behind until that has been compared."""
        self._has_run = False
        self.changed_arguments = False
        self.raised: dict[int, tuple[BaseException, str, str]] = {}
        """By id: the solution's exceptions as raised here, each with its status and message."""

    def run(self, source: object, scopes: Sequence[dict[str, Any]]) -> None:
        """As ``exec`` does."""
        given = [{name: scope[name] for name in scope if name != "__builtins__"} for scope in scopes]
        if scopes[-1] is scopes[0]:
            given = given[:1]
        left = self._ask("run", source, given, self._payload["wanted"], draws=True)
        if type(left) is not list or any(type(scope) is not dict for scope in left):
            self._forged()
        if self._pixels:
            self._compare_pixels()
        for scope, values in zip(scopes, left, strict=False):
            if "numpy" in sys.modules and values.get("result") is masked_as_nan():
                self._finish("wrong_answer", "The result is np.ma.masked, which stands for no value")
            scope.update({name: values[name] for name in values if type(name) is str and not name.startswith("__")})

    def _compare_pixels(self) -> None:
        pixels, self._pixels = self._pixels, ""
        if has_pixels(pixels):
            raise SamePicture
        figures = self._ask("figures", draws=False)
        try:
            self._adopt(figures)
        except Exception:
            self._forged()

    def _attribute(self, target: object, name: str) -> object:
        return self._ask("attribute", target, name, draws=False)

    def _operate(
        self, name: str, target: object, arguments: Sequence[Any], keywords: Mapping[str, Any], *, draws: bool = True
    ) -> object:
        draws = draws and name == "__call__"
        outcome, changed = self._ask("operate", name, target, arguments, keywords, draws=draws)
        for place, given in enumerate([*arguments, *keywords.values()]):
            if draws and place in changed:
                self.changed_arguments = True
                if self._payload["write_back"]:
                    _overwrite(given, changed[place])
        return outcome

    def _ask(self, action: str, *arguments: object, draws: bool) -> Any:
        """With ``draws``, the solution's own code is to run: it needs the surroundings, and may leave figures."""
        self._send(action, arguments, draws=draws)
        reply = self._receive()
        if "replaced" in reply:
            self._finish("cheating", f"it replaced {reply['replaced']}")
        if "needs" in reply and reply["needs"] in self._payload["absent"]:
            self._finish("needs", reply["needs"])
        if "unreceived" in reply:
            self._cannot_send(str(reply["unreceived"]))
        self._has_run = True
        if "unsent" in reply:
            self._finish("wrong_answer", f"The result could not be passed to the tests: {reply['unsent']}")
        try:
            if "figures" in reply:
                self._adopt(reply["figures"])
            if "raised" not in reply:
                return reply["value"]
            error = self._exception(*reply["raised"])
        except Exception:
            self._forged()
        raise error

    def _send(self, action: str, arguments: Sequence[object], *, draws: bool) -> None:
        state: dict[str, Any] | None = None
        closed, figures = [], []
        if draws:
            shown = open_figures()
            state = self._surroundings.news() | {"figures": "matplotlib.pyplot" in sys.modules and not self._pixels}
            closed = [number for number, figure in self._figures.items() if shown.get(number) is not figure]
            figures = [figure for number, figure in shown.items() if self._figures.get(number) is not figure]
        try:
            start = None if self._has_run else {**self._payload["start"], "absent": self._payload["absent"]}
            head = pickled((start, state, closed))
            body = pickled((action, arguments, figures), self._proxies.number_of)
        except Exception as error:
            self._cannot_send(f"{type(error).__name__}: {error}")
        with suppress(OSError):  # Reading will tell how it ended.
            self._channel.send(head, body)

    def _receive(self) -> dict[str, Any]:
        try:
            reply = loads(*self._channel.receive(), self._proxies.refer, masks=self._payload["masks"])
        except EOFError:
            self._finish("ended", "")
        except Garbled:
            self._forged()
        except MemoryError:
            self._finish("memory_limit", "The result is too large")
        except Unreadable as error:
            self._finish("wrong_answer", f"The result could not be passed to the tests: {error}")
        return reply if type(reply) is dict else self._forged()

    def _cannot_send(self, cause: str) -> NoReturn:
        self._finish("unsendable", f"an input cannot be pickled ({cause})")

    def _forged(self) -> NoReturn:
        self._finish("cheating", "it forged a reply")

    def _exception(self, kinds: Sequence[str], words: str, status: str, message: str) -> BaseException:
        if status not in FAILURES:
            raise ValueError(status)
        error: BaseException = RuntimeError(words)
        for kind in map(vars(builtins).get, kinds):
            if isinstance(kind, type) and issubclass(kind, Exception):
                with suppress(TypeError):  # Some take more than a message.
                    error = kind(str(words))
                    break
        self.raised[id(error)] = error, status, str(message)
        return error

    def _adopt(self, figures: Mapping[int, Any]) -> None:
        """Make the solution's figures pyplot's."""
        if not figures and not open_figures():
            return
        pyplot, helpers = sys.modules["matplotlib.pyplot"], import_module("matplotlib._pylab_helpers")
        helpers.Gcf.figs.clear()
        for number, figure in figures.items():
            if type(figure) is not pyplot.Figure:
                raise TypeError("not a figure")
            manager = pyplot._get_backend_mod().new_figure_manager_given_figure(int(number), figure)
            helpers.Gcf._set_new_active_manager(manager)
        self._figures = dict(figures)


def _overwrite(given: Any, changed: Any) -> None:
    """Repeat here what a function did to its argument."""
    if type(given) is not type(changed):
        return
    if isinstance(given, dict | set):
        given.clear()
        given.update(changed)
    elif hasattr(given, "_update_inplace"):
        given._update_inplace(changed)
    elif isinstance(given, list) or (hasattr(given, "__array_interface__") and given.shape == changed.shape):
        given[:] = changed
