"""Values of every kind that travels as data, and a fuzzer of their decoder.

It is a script, so that it also runs in a sandbox on the pinned libraries: ``python travelling_values.py ROUNDS``.
"""

import collections
import copy
import datetime as dt
import decimal
import fractions
import json
import pathlib
import random
import resource
import sys
import warnings
import zoneinfo

import numpy as np
import pandas as pd
from scipy import optimize, sparse, stats

from pytest_dsbench.suites.ds1000.inside.data.codec import Unreadable, dumps, loads

RUNS_CODE = ("exec", "compile", "os.system", "os.exec", "os.fork", "os.posix_spawn", "subprocess.Popen")
RUNS_CODE += ("pickle.find_class", "marshal.loads", "ctypes.dlopen", "socket.connect")
NAMES = ["os", "system", "builtins", "eval", "O", "object", "V8", "M8[ns]", "matplotlib.animation", "../x", "__class__"]


def values():
    days = pd.date_range("2020-03-28", periods=3)
    columns = {
        "int": [1, 2, 3],
        "float": [0.1, np.nan, -np.inf],
        "text": ["a", None, "é"],
        "stamps as objects": pd.Series(list(days), dtype=object),
        "lists": [[1], [], [np.float32(2)]],
        "day": days,
        "zoned": days.tz_localize("Europe/Oslo"),
        "gap": days - days[0],
        "month": days.to_period("M"),
        "kind": pd.Categorical(["b", None, "a"], ["b", "a", "c"], ordered=True),
        "bin": pd.cut([1, 5, 9], 2),
        "nullable": pd.array([1, None, 3], "Int16"),
        "maybe": pd.array([True, None, False], "boolean"),
        "string": pd.array(["a", None, ""], "string"),
        "sparse": pd.arrays.SparseArray([0, 0, 2], fill_value=0),
    }
    frame = pd.DataFrame(columns)
    ring = [1]
    ring.append(ring)
    matrix = np.array([[0, 1.5], [2, 0]])
    yield from [None, True, 10**5000, -0.0, float("inf"), "\ud83d\0", b"\xff", bytearray(b"a"), 1 - 2j, ring, int]
    yield from [(1, (2,)), {1: {2}, (1, 2): frozenset("a")}, range(1, 9, 2), slice(1, None), {"a": 1}.items()]
    yield from [collections.OrderedDict(b=1, a=2), collections.Counter("aab"), collections.defaultdict(list, a=[1])]
    yield from [collections.deque([1], 3), collections.namedtuple("Pair", "a b")(1, 2), pathlib.Path("a/b")]
    yield from [decimal.Decimal("1.10"), fractions.Fraction(1, 3), dt.date(2020, 1, 2), dt.time(3, 4), dt.timedelta(1)]
    yield from [dt.datetime(2020, 1, 2, tzinfo=zone) for zone in (None, dt.UTC, zoneinfo.ZoneInfo("Asia/Tokyo"))]
    yield from [np.arange(6).reshape(2, 3).T, np.arange(9.0)[::2], np.zeros((0, 3)), np.array(1j), np.array(["a", ""])]
    yield from [np.array([[1], None, "a"], object), np.array([1], ">i2"), days.values, np.array([b"a"]), np.str_("")]
    yield from [np.array([(1, [2, 3])], [("a", "i1"), ("b", "f8", 2)]), np.array([(1, "x")], [("a", int), ("b", "O")])]
    yield from [np.float32(0.1), np.bool_(True), np.datetime64("NaT"), np.dtype("u2"), np.float32, np.matrix(matrix)]
    yield from [np.ma.masked_less(matrix, 1), np.ma.masked, np.rec.array([(1, 2.0)], [("a", int), ("b", float)])]
    yield from [sparse.csr_matrix(matrix).asformat(form) for form in ("csr", "csc", "coo", "lil", "dok", "dia", "bsr")]
    yield from [frame, frame.iloc[:0], frame[[]], frame.set_index(["kind", "day"]), frame[["int", "int"]].T]
    yield from [frame[name] for name in frame]
    yield from [pd.Index(frame[name]) for name in frame if name not in ("lists", "sparse")]
    yield from [frame[name].iloc[0] for name in ("day", "zoned", "gap", "month", "bin")]
    yield from [days, pd.RangeIndex(2, 9, 3, name="n"), pd.Index([(1, 2)], tupleize_cols=False), pd.NA, pd.NaT]
    yield from [frame["kind"].array, frame["int"].array, frame.dtypes]


def sent(value):
    return dumps(value, lambda other: [0, [type(other).__name__], []])


def received(text, blob):
    return loads(text, blob, lambda *reference: object(), masks=True)


def check_round_trips():
    sys.set_int_max_str_digits(0)
    for value in values():
        back = received(*sent(value))
        assert type(back).__name__ == type(value).__name__, (value, back)
        if isinstance(value, pd.DataFrame):
            pd.testing.assert_frame_equal(back, value, check_exact=True, check_index_type=True, check_column_type=True)
        elif isinstance(value, pd.Series):
            pd.testing.assert_series_equal(back, value, check_exact=True, check_index_type=True)
        elif hasattr(value, "_fields"):
            assert (back, back._asdict(), back.b) == (value, value._asdict(), value.b)
        elif sparse.issparse(value):
            assert (back.toarray() == value.toarray()).all()
        else:
            assert repr(back) == repr(value), (value, back)
            assert getattr(back, "dtype", None) == getattr(value, "dtype", None)
    first, second, nan, other = received(*sent([shared := np.ones(1), shared, np.nan, float("nan")]))
    assert (first is second, nan is np.nan, other is np.nan) == (True, True, False)
    assert received(*sent(stats.linregress([1, 2, 3], [2, 4, 6]))).slope == 2
    assert received(*sent(optimize.OptimizeResult(x=3))).x == 3


def nodes_of(tree):
    if isinstance(tree, list):
        yield tree
        for part in tree:
            yield from nodes_of(part)


def spoil(rng, messages):
    text, blob = rng.choice(messages)
    tree, blob = json.loads(text), bytearray(blob)
    others = list(nodes_of(json.loads(rng.choice(messages)[0])))
    for _ in range(rng.randint(1, 3)):
        node, other = rng.choice(list(nodes_of(tree))), copy.deepcopy(rng.choice(others))
        part = rng.choice(
            [other, *other[:1], rng.choice(NAMES), rng.randint(-3, 9), 2**62, None, ["object", 0, [], []]]
        )
        place = rng.randrange(len(node) + 1)
        node[place : place + rng.randint(0, 1)] = [part] * (rng.random() < 0.9)
    for _ in range(rng.randint(0, 2) if blob else 0):
        blob[rng.randrange(len(blob))] = rng.randrange(256)
    return json.dumps(tree).encode(), bytes(blob)


def fuzz(rounds):
    """Gives how many spoilt messages were read, and how many refused. None may run code, or end the process."""
    samples = list(values())
    if "--figures" in sys.argv:
        from matplotlib import colors, lines, text, ticker

        samples += [lines.Line2D([1], [2], marker="o"), text.Text(), colors.LogNorm(), ticker.MaxNLocator()] * 3
    messages = [sent([value]) for value in samples]
    for message in messages:
        received(*message)
    events, outcomes, rng = [], collections.Counter(), random.Random(0)

    def note(event, _):
        frame = sys._getframe(1) if event in RUNS_CODE else None
        while (
            frame and "importlib" not in frame.f_code.co_filename and not frame.f_code.co_filename.endswith("/ast.py")
        ):
            frame = frame.f_back
        if event in RUNS_CODE and not frame:  # Neither a library's own import nor a literal being parsed.
            events.append(event)

    sys.addaudithook(note)
    for _ in range(rounds):
        message = spoil(rng, messages)
        try:
            value = received(*message)
        except (Unreadable, MemoryError):
            outcomes["refused"] += 1
        else:
            outcomes["read"] += 1
            for item in value if type(value) is list else ():
                if sparse.issparse(item) and max(item.shape) < 100:
                    item.toarray()  # It would write wherever the indices say.
        assert not events, (events, message)
    return outcomes


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    check_round_trips()
    resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, resource.getrlimit(resource.RLIMIT_DATA)[1]))
    print(json.dumps(fuzz(int(sys.argv[1]))))
