"""What a warm parent does to its libraries must not show: a program prints the same there as in a new interpreter."""

import pytest

from pytest_dsbench import Bench
from pytest_dsbench.core.records import Submission

PLOTS, SCIENCE = "matplotlib-012", "sklearn-018"

DRAW = """
import hashlib, numpy as np, pandas as pd, matplotlib.pyplot as plt, matplotlib.ticker as ticker
from PIL import Image
x = np.arange(1, 11)
{}
first = plt.gcf().canvas.print_to_buffer()[0]
plt.savefig(file := 'output.png', bbox_inches='tight')
texts = [(text.get_text(), text.get_position()) for text in plt.gcf().findobj(plt.Text)]
print('OUT', hashlib.sha256(first + Image.open(file).tobytes()).hexdigest(), texts)
"""
FIGURES = {
    "labels and a legend": "plt.plot(x, label='$x^2$\\nb'); plt.legend(); plt.xticks(rotation=45); plt.xlabel('a')",
    "one formatter on both axes": "plt.plot(x + 1e6, x * 1e9); ax = plt.gca(); ax.set_title('t')\n"
    "ax.yaxis.set_major_formatter(ax.xaxis.get_major_formatter())",
    "shared and twin axes": "_, (a, b) = plt.subplots(2, sharex=True); a.plot(x + 1e6, x); b.twinx().semilogy(x + 1e6, x)",
    "a changing layout": "_, axes = plt.subplots(1, 3, figsize=(5, 2), layout='constrained')\n"
    "for ax in axes: plt.colorbar(ax.imshow([x * 1e3], aspect='auto'))",
    "ticks that the layout changes": "plt.figure(figsize=(3, 3), layout='constrained'); plt.plot(x); plt.title('a\\n' * 7)",
    "a tight layout": "plt.subplots(2, 2, figsize=(3, 3)); plt.plot(x * 1e4); plt.tight_layout()",
    "limits that follow the aspect": "_, (a, b) = plt.subplots(1, 2, sharey=True); b.plot(x, x * 9); b.axis('equal')",
    "a secondary axis": "plt.plot(x); plt.gca().secondary_xaxis('top', functions=(np.exp2, np.log2)); plt.xlim(1, 5)",
    "dates and categories": "plt.plot(pd.date_range('2020-01-01', periods=10), list('abcdefghij')); plt.minorticks_on()",
    "pandas": "pd.Series(x, pd.date_range('2020-01-01', periods=10)).plot(table=True)",
    "polar and 3D": "plt.subplot(121, polar=True).plot(x); plt.subplot(122, projection='3d').plot(x, x, x)",
    "wrapped and annotated": "plt.title('word ' * 40, wrap=True); plt.annotate('a', (0, 0), (1, 1), bbox={}, arrowprops={})",
    "a formatter that counts": "import itertools; n = itertools.count()\n"
    "plt.gca().xaxis.set_major_formatter(lambda *_: next(n))",
    "a callback": "ax = plt.gca()\ndef mark(_):\n  ax.xaxis.get_major_formatter().set_powerlimits((9, 9))\n"
    "  ax.set_title(ax.get_xticklabels()[1].get_text())\nax.figure.canvas.mpl_connect('draw_event', mark)",
}

SEABORN = """
import sys, matplotlib.pyplot as plt
before = 'seaborn' in sys.modules, plt.colormaps()
plt.rcParams['lines.linewidth'] = 7
import seaborn
seaborn.set_theme(); seaborn.reset_orig()
print('OUT', before, plt.colormaps(), plt.rcParams['lines.linewidth'], sorted(n for n in sys.modules if 'seaborn' in n))
"""

LEARN = """
import pickle, random, numpy as np
from sklearn import datasets, ensemble, utils
np.random.bit_generator.randbits = random.Random(0).getrandbits
X, y = datasets.make_classification(40, random_state=np.int64(3))
model = pickle.loads(pickle.dumps(ensemble.BaggingClassifier(random_state=1).fit(X, y)))
model.get_params().clear()
class Own(ensemble.BaggingClassifier):
    def __init__(self, depth=1): self.depth = depth
try: utils.check_random_state(-1)
except ValueError as error: refusal = error
draws = utils.check_random_state(2).normal(), np.random.default_rng().random()
print('OUT', model.predict_proba(X)[:, 0].tolist(), model.get_params(), Own().get_params(), refusal, draws)
"""


@pytest.fixture(scope="module")
def warm_and_cold():
    with Bench(data="starter", extract="official") as bench:
        tasks = {task.id: task for task in bench.tasks("ds1000")}

        def outputs(name, program):
            fresh = f"import subprocess, sys\nsubprocess.run([sys.executable, '-c', {program!r}])"
            logs = [bench.suites["ds1000"].grade(tasks[name], Submission(code)).log for code in (program, fresh)]
            assert all("\nOUT " in log for log in logs), logs
            return [log.partition("\nOUT ")[2].split("\n")[0] for log in logs]

        yield outputs


@pytest.mark.parametrize("module", ["sklearn", "sklearn.svm", "sklearn.preprocessing", "sklearn.feature_extraction"])
def test_preloading_shows_a_solution_only_what_it_imported(warm_and_cold, module):
    listing = f"import sys, {module}; print('OUT', sorted(n for n in sys.modules if n.startswith('sklearn')), "
    warm, cold = warm_and_cold("pandas-000", listing + "[n for n in dir(sklearn) if n[0] != '_'])")
    assert "sklearn.base" in cold
    assert warm == cold


def test_seaborn_has_no_effect_until_it_is_imported(warm_and_cold):
    warm, cold = warm_and_cold(PLOTS, SEABORN)
    assert cold.count("'rocket'") == 1
    assert warm == cold


@pytest.mark.parametrize("figure", FIGURES.values(), ids=FIGURES)
@pytest.mark.slow
def test_a_figure_has_the_same_pixels_and_texts(warm_and_cold, figure):
    warm, cold = warm_and_cold(PLOTS, DRAW.format(figure))
    assert warm == cold


def test_models_and_random_draws_are_the_same(warm_and_cold):
    warm, cold = warm_and_cold(SCIENCE, LEARN)
    assert warm == cold
