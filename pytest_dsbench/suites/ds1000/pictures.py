"""Spares most plotting problems the building and rendering of their reference picture.

Their tests pass if the solution's picture equals the reference's, *or* if some assertions hold. So the
assertions are tried first, against a picture that nothing can equal. Only if they fail does a second
job render the reference, from the same seed, and compare it with the first job's pixels.
"""

import ast
import re

from pytest_dsbench.suites.ds1000.plots import Plot
from pytest_dsbench.suites.ds1000.syntax import parse

SAVE_ANY_FIGURE = """
import matplotlib.pyplot
if matplotlib.pyplot.get_fignums():
    matplotlib.pyplot.gcf().savefig("output.png", bbox_inches="tight")
"""
"""Follows a solution whose picture a page is to show."""
_SAVE = '    plt.savefig("ans.png", bbox_inches="tight")\n    plt.close()\n    return None, None\n'
_COMPARE = """
    code_img = np.array(Image.open("output.png"))
    oracle_img = np.array(Image.open("ans.png"))
    sample_image_stat = code_img.shape == oracle_img.shape and np.allclose(
        code_img, oracle_img
    )
    if not sample_image_stat:
"""
# With one line before it, _NOISE is as long as _SAVE. So a failed assertion has the line number of the original.
_USE_UP = (
    '    np.random.randint(2**32, size={0.words}, dtype="uint32"); '
    "[np.random.bit_generator.randbits(128) for _ in range({0.seeds})]\n"
)
_NOISE = """\
    Image.frombytes("L", (32, 1), __import__("os").urandom(32)).save("ans.png"); plt.close()
    return None, None
"""


def is_standard(tests: str) -> bool:
    """Whether the tests have exactly the shape for which this is sound."""
    rest = tests.replace(_SAVE, "", 1).replace(_COMPARE, "", 1)
    uses_picture = re.search(r"ans\.png|oracle_img|sample_image_stat|def test_string", rest)
    return _SAVE in tests and _COMPARE in tests and "for i in range(1):" in tests and not uses_picture


def assertions_only(tests: str, plot: Plot | None = None) -> str:
    """Of a known plot's reference, only those statements run that affect the solution."""
    if plot is None:
        return tests.replace(_SAVE, f"\n{_NOISE}", 1)
    before_saving = parse(tests[: tests.index(_SAVE)]).body[-1]
    assert isinstance(before_saving, ast.FunctionDef)
    if skipped := before_saving.body[plot.lasting :]:
        lines = tests.split("\n")
        span = slice(skipped[0].lineno - 1, skipped[-1].end_lineno)
        lines[span] = [""] * len(lines[span])
        tests = "\n".join(lines)
    return tests.replace(_SAVE, _USE_UP.format(plot) + _NOISE, 1)


def picture_only(tests: str) -> str:
    """Tests that always fail, with the reference's picture in place of the solution's."""
    # pyplot's own savefig draws the figure once more after saving it.
    saving = tests.replace(_SAVE, _SAVE.replace('plt.savefig("ans.png"', 'plt.gcf().savefig("output.png"'), 1)
    return f"{saving}\ndef test_execution(solution):\n    generate_test_case(1)\n    exec('', {{}})\n    assert False\n"
