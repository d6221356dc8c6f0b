"""Makes matplotlib draw the same pixels with less work."""

import struct
import zlib
from collections.abc import Callable
from functools import wraps
from importlib import import_module
from io import BytesIO
from typing import Any

from pytest_dsbench.suites.ds1000.inside.origin import module_of

Method = Callable[..., Any]
_STOCK_TICKERS = ("matplotlib.ticker", "matplotlib.category", "matplotlib.dates")
_switch = {"on": True, "redraw": True}
_memos: list[dict[Any, Any]] = []
"""Has one while a figure is being saved, drawn or laid out, which is called a pass here."""


def speed_up_drawing() -> None:
    """To save a figure, matplotlib places the same ticks and lays out the same labels many times over."""
    figure, axis, text = (import_module(f"matplotlib.{name}") for name in ("figure", "axis", "text"))
    for owner, name, wrap in (
        (import_module("matplotlib.pyplot"), "savefig", _as_pass),
        (figure.Figure, "savefig", _as_pass),
        (figure.Figure, "draw", _as_pass),
        (figure.Figure, "tight_layout", _as_pass),
        (import_module("matplotlib.backend_bases").FigureCanvasBase, "draw_idle", _unless_settled),
        (axis.Axis, "_update_ticks", _ticks_once),
        (text.Text, "_get_layout", _layout_once),
    ):
        method = vars(owner)[name]
        setattr(owner, name, wraps(method)(wrap(method)))
    boxes = import_module("matplotlib.transforms").BboxBase
    boxes.union = staticmethod(wraps(boxes.union)(_in_one_array(boxes.union)))


def choose_shortcuts(*, on: bool, redraw: bool) -> None:
    _switch.update(on=on, redraw=redraw)


def _as_pass(method: Method) -> Method:
    def run(*arguments: Any, **keywords: Any) -> Any:
        if _memos or not _switch["on"]:
            return method(*arguments, **keywords)
        _memos.append({})
        try:
            return method(*arguments, **keywords)
        finally:
            _memos.pop()

    return run


def _unless_settled(method: Method) -> Method:
    """After saving a figure, pyplot draws it again for a screen. Only a layout that is still moving shows that."""

    def draw_idle(canvas: Any, *arguments: Any, **keywords: Any) -> None:
        if _switch["redraw"] or not _memos or not _is_settled(canvas.figure):
            method(canvas, *arguments, **keywords)

    return draw_idle


def _is_settled(figure: Any) -> bool:
    engine = type(figure.get_layout_engine()).__name__
    return (
        engine in ("NoneType", "PlaceHolderLayoutEngine")
        and import_module("matplotlib").rcParams["savefig.dpi"] == "figure"
        and all(
            (axes.name, axes.get_aspect(), axes.get_box_aspect()) == ("rectilinear", "auto", None)
            and not (axes.get_axes_locator() or axes.child_axes)
            for axes in figure.axes
        )
    )


def _ticks_once(method: Method) -> Method:
    def update_ticks(axis: Any) -> Any:
        if not _memos:
            return method(axis)
        memo, formatters = _memos[-1], (axis.major.formatter, axis.minor.formatter)
        state = _tick_state(axis)
        # A formatter keeps the offset of the last axis that used it, and axes may share one.
        last, other = (memo.get(id(formatter), (None, None)) for formatter in formatters)
        if state is None or last is not other or last[0] != state:
            last = state, method(axis)
            memo.update({id(formatter): last for formatter in formatters})
        return list(last[1])

    return update_ticks


def _tick_state(axis: Any) -> list[Any] | None:
    """All that the ticks depend on and a pass may change, or None if unknown code has a say in them."""
    tickers = [axis.major.locator, axis.major.formatter, axis.minor.locator, axis.minor.formatter]
    if any(module_of(type(ticker)) not in _STOCK_TICKERS or hasattr(ticker, "func") for ticker in tickers):
        return None
    state = [*tickers, axis._scale]
    for one in dict.fromkeys([axis, *(ticker.axis for ticker in tickers)]):
        if module_of(type(one)) != "matplotlib.axis":
            return None
        state += [one, one.figure.dpi, one.get_view_interval().tobytes(), one.axes.bbox.get_points().tobytes()]
    return state


def _layout_once(method: Method) -> Method:
    def get_layout(text: Any, renderer: Any) -> Any:
        if not _memos or text.get_wrap():
            return method(text, renderer)
        alignment = text.get_horizontalalignment(), text.get_verticalalignment(), text.get_rotation_mode()
        scale = type(renderer), renderer.points_to_pixels(1), text.figure.dpi, text.get_fontsize()
        key = text, text.get_text(), text.get_rotation(), alignment, scale
        memo = _memos[-1]
        if key not in memo:
            memo[key] = method(text, renderer)
        return memo[key]

    return get_layout


def _in_one_array(original: Method) -> Method:
    """The original asks NumPy for each edge of each box."""
    array, box = import_module("numpy").array, import_module("matplotlib.transforms").Bbox

    def union(bboxes: Any) -> Any:
        if not len(bboxes):
            return original(bboxes)
        corners = array([one.get_points() for one in bboxes])
        return box([corners.min((0, 1)), corners.max((0, 1))])

    return union


def warm_up_drawing() -> None:
    """Draw once, so that the back end, the font list and the PNG codec are loaded."""
    pyplot, image = import_module("matplotlib.pyplot"), import_module("PIL.Image")
    image.init()
    pyplot.plot([0, 1], label="$x$")
    pyplot.legend()
    pyplot.savefig(file := BytesIO(), bbox_inches="tight")
    pyplot.close("all")
    image.open(file).load()
    image.SAVE["PNG"] = _unfiltered(image.SAVE["PNG"])


def _unfiltered(save: Method) -> Method:
    """Filtering the checker's picture and compressing it well would be a tenth of a job."""

    def save_quickly(picture: Any, file: Any, name: Any) -> None:
        if picture.mode != "RGBA" or not str(name).endswith("output.png"):
            save(picture, file, name)
            return
        put_chunk, (width, height) = import_module("PIL.PngImagePlugin").putchunk, picture.size
        rows = picture.tobytes("raw", "RGBA", 4 * width + 1)  # Each row's padding is the next one's filter type.
        file.write(b"\x89PNG\r\n\x1a\n")
        put_chunk(file, b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 6, 0, 0, 0))
        put_chunk(file, b"IDAT", zlib.compress(b"\0" + rows[:-1], 1))
        put_chunk(file, b"IEND", b"")

    return save_quickly
