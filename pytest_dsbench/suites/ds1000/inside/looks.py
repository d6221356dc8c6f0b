"""What a plot shows, whichever artists drew it. The verified edition's assertions have these as ``looks``."""

from importlib import import_module
from itertools import pairwise, product
from types import SimpleNamespace
from typing import Any

from pytest_dsbench.suites.ds1000.inside.given import given, keeping_data

_NO_MARKERS = ("None", "none", "", " ", None)
_CLEAR = (0, 0, 0, 0)
_PRECISION = 0.002
"""As a share of the largest value. It is about a pixel."""


def rgba(color: object, alpha: float | None = None) -> Any:
    return import_module("matplotlib.colors").to_rgba(color, alpha)


def is_red(color: object) -> bool:
    red, green, blue, alpha = rgba(color)
    return bool(red > 0.5 and max(green, blue) < 0.3 and alpha)


def is_green(color: object) -> bool:
    red, green, blue, alpha = rgba(color)
    return bool(green > max(red, blue) + 0.1 and alpha)


def is_blue(color: object) -> bool:
    red, green, blue, alpha = rgba(color)
    return bool(blue > max(red + 0.1, green) and alpha)


def strokes(axes: Any) -> list[tuple[Any, Any, Any]]:
    """Each line's points in data coordinates, its colour and its artist. The axes must be linear."""
    found = [(line, line.get_xydata(), line.get_color()) for line in axes.lines if line.get_linestyle() != "None"]
    for group in _collections(axes, "LineCollection"):
        colors = group.get_colors()
        found += [(group, points, colors[place % len(colors)]) for place, points in enumerate(group.get_segments())]
    to_data = axes.transData.get_affine().inverted().transform
    return [
        (to_data(artist.get_transform().transform(points)), rgba(color), artist)
        for artist, points, color in found
        if len(points) > 1
    ]


def markers(axes: Any) -> list[tuple[Any, ...]]:
    """The face and edge colours of each line with markers, and of each scatter plot."""
    found = [
        tuple(rgba(color, line.get_alpha()) for color in (line.get_markerfacecolor(), line.get_markeredgecolor()))
        for line in axes.lines
        if line.get_marker() not in _NO_MARKERS
    ]
    for dots in _collections(axes, "PathCollection"):
        both = dots.get_facecolor(), dots.get_edgecolor()
        found.append(tuple(colors[0] if len(colors) else _CLEAR for colors in both))
    return found


def heatmaps(figure: Any) -> list[Any]:
    """The images and meshes that map values to colours, but for colour bars."""
    plots = [axes for axes in figure.axes if not hasattr(axes, "_colorbar")]
    return [artist for axes in plots for artist in (*axes.images, *axes.collections) if artist.get_array() is not None]


def shows(part: Any, x: Any, y: Any, jitter: float = 0) -> bool:
    """Whether a figure or one of its axes has all these points. With ``x=None``, only their heights count."""
    numpy = import_module("numpy")
    plots = part.axes if isinstance(part.axes, list) else [part]
    drawn = numpy.array([point for axes in plots for point in _points(axes)], float).reshape(-1, 2)

    def matches(wanted: Any, found: Any, slack: float) -> Any:
        wanted = numpy.asarray(wanted, float).reshape(-1, 1)
        return abs(wanted - found) <= slack + _PRECISION * abs(wanted).max(initial=0)

    near = matches(y, drawn[:, 1], 0)
    if x is not None:
        near &= matches(x, drawn[:, 0], jitter)
    return bool(near.any(axis=1).all())


def shows_matrix(heatmap: Any, matrix: Any) -> bool:
    """Whether it has these values, in any order and on any linear scale. Contours and RGB images do not tell."""
    numpy, drawn = import_module("numpy"), heatmap.get_array()
    if hasattr(heatmap, "filled") or drawn.ndim == 3:
        return True
    both = [numpy.sort(numpy.asarray(values, float), axis=None) for values in (drawn, matrix)]
    found, wanted = ((values - values[0]) / (numpy.ptp(values) or 1) for values in both)
    return found.size == wanted.size and bool(numpy.allclose(found, wanted, atol=1 / 250))


def shows_histograms(axes: Any, *samples: Any) -> bool:
    """Whether each sample has bars or an outline that count it, on any scale."""
    groups = [_bars(bars) for bars in axes.containers if getattr(bars, "patches", None)]
    groups = groups or [_steps(patch) for patch in axes.patches]
    return all(any(_counts(bins, sample) for bins in groups if len(bins)) for sample in samples)


def shown_labels(axis: Any) -> list[tuple[float, Any]]:
    """The place and the text object of each major tick label that can be seen, in ascending order."""
    axis.get_ticklabels()  # This brings their texts up to date.
    low, high = sorted(axis.get_view_interval())
    ticks = [tick for tick in _ticks(axis) if low - 1e-9 <= tick.get_loc() <= high + 1e-9]
    return [
        (tick.get_loc(), label)
        for tick in sorted(ticks, key=lambda tick: tick.get_loc())
        for label in (tick.label1, tick.label2)
        if label.get_visible() and label.get_text().strip()
    ]


def shown_marks(axis: Any) -> list[Any]:
    """The major tick marks that can be seen."""
    marks = [mark for tick in _ticks(axis) if tick.get_visible() for mark in (tick.tick1line, tick.tick2line)]
    sized = [mark for mark in marks if mark.get_markersize() and mark.get_markeredgewidth()]
    return [mark for mark in sized if mark.get_visible() and rgba(mark.get_markeredgecolor())[3]]


def letters(text: Any) -> list[tuple[str, bool]]:
    """Each character of a text object as it is typeset, and whether it is bold."""
    parser, font = import_module("matplotlib.mathtext").MathTextParser("path"), text.get_fontproperties()
    glyphs = [glyph for line in text.get_text().splitlines() if line for glyph in parser.parse(line, prop=font).glyphs]
    return [(chr(glyph[2]), "Bold" in glyph[0].postscript_name) for glyph in glyphs if chr(glyph[2]).strip()]


def _points(axes: Any) -> list[Any]:
    """The points of its lines and scatter plots, the corners of its stems and areas, and the ends of its bars."""
    groups = [line.get_xydata() for line in axes.lines]
    groups += [dots.get_offsets() for dots in _collections(axes, "PathCollection")]
    shapes = _collections(axes, "LineCollection") + _collections(axes, "PolyCollection")
    groups += [path.vertices for shape in shapes for path in shape.get_paths()]
    for patch in axes.patches:
        corners = patch.get_patch_transform().transform(patch.get_path().vertices)
        groups += [corners, (corners[1:] + corners[:-1]) / 2]
    return [point for group in groups for point in import_module("numpy").asarray(group)]


def _bars(container: Any) -> Any:
    """The start, the width and the height of each."""
    boxes = import_module("numpy").array([bar.get_bbox().bounds for bar in container.patches])
    return boxes[:, [1, 3, 2] if container.orientation == "horizontal" else [0, 2, 3]]


def _steps(outline: Any) -> Any:
    """As ``_bars``."""
    edges = pairwise(outline.get_path().vertices)
    return import_module("numpy").array([(x, end - x, y) for (x, y), (end, level) in edges if end > x and level == y])


def _counts(bins: Any, sample: Any) -> bool:
    """Bars may be narrower than their bins and off their centres, or stand at 0, 1, 2 with their bins as labels."""
    numpy = import_module("numpy")
    starts, widths, heights = bins.T
    centres, values = starts + widths / 2, numpy.sort(sample)
    step = max(widths.max(), numpy.diff(centres).max(initial=0)) * (1 + _PRECISION)
    in_range = values[(values >= starts[0]) & (values <= starts[-1] + widths[-1])]
    for counted, sizes in product((values, in_range), (heights, heights * widths)):
        if len(counted) and sizes.sum() > 0:
            ranks = (numpy.arange(len(counted)) + 0.5) / len(counted)
            places = numpy.searchsorted(sizes.cumsum() / sizes.sum(), ranks)
            gaps = counted - centres[places]
            if max(numpy.ptp(gaps), abs(gaps).max()) <= step:
                return True
            if counted is values and _fit_equal_bins(values, places, 3 * numpy.ptp(values) / len(bins)):
                return True
    return False


def _fit_equal_bins(values: Any, places: Any, widest: float) -> bool:
    """Whether bins of some one width put each value in its place. Each pair of values bounds that width."""
    distances, steps = values[:, None] - values, places[:, None] - places
    least = (distances[steps >= 0] / (steps[steps >= 0] + 1)).max()
    return bool(least <= (distances[steps > 1] / (steps[steps > 1] - 1)).min(initial=widest) * (1 + _PRECISION))


def _ticks(axis: Any) -> list[Any]:
    return axis.get_major_ticks() if axis.axes.axison and axis.get_visible() else []


def _collections(axes: Any, kind: str) -> list[Any]:
    wanted = getattr(import_module("matplotlib.collections"), kind)
    return [group for group in axes.collections if isinstance(group, wanted)]


_OFFERED = (
    rgba,
    is_red,
    is_green,
    is_blue,
    strokes,
    markers,
    heatmaps,
    shows,
    shows_matrix,
    shows_histograms,
    shown_labels,
    shown_marks,
    letters,
    given,
    keeping_data,
)
LOOKS = SimpleNamespace(**{function.__name__: function for function in _OFFERED})
