"""The libraries compute with the same kernels on every x86-64 processor that has AVX2."""

from pathlib import Path

import pytest

from pytest_dsbench import Bench
from pytest_dsbench.core.records import Submission
from support import DATA, level_settings

pytestmark = pytest.mark.skipif("avx2" not in Path("/proc/cpuinfo").read_text(), reason="needs a processor with AVX2")


def test_numpy_and_scipy_use_the_haswell_kernels(level):
    code = """import threadpoolctl, scipy.linalg, numpy.core._multiarray_umath as core
kernels = [pool['architecture'] for pool in threadpoolctl.threadpool_info() if pool['user_api'] == 'blas']
print('OUT', kernels, core.__cpu_features__['AVX512F'])"""
    with Bench(data="starter", extract="official", **level_settings(level)) as bench:
        log = bench.suites["ds1000"].grade(bench.tasks("ds1000")[0], Submission(code)).log
    assert "OUT ['Haswell', 'Haswell'] False" in log


@pytest.mark.shared
def test_a_comparison_bit_for_bit_has_one_verdict():
    """With the SkylakeX kernel, this norm differs from the reference's in the last bit."""
    code = "a = sa.toarray()\nfor n in range(10): a[:, n] /= np.linalg.norm(a[:, n].copy())\nsa = sparse.csr_matrix(a)"
    with Bench(data=DATA, extract="official") as bench:
        assert bench.score("scipy-800", code).status == "passed"


@pytest.mark.shared
@pytest.mark.full
@pytest.mark.parametrize(
    ("question", "answer"),
    [
        ("import torch\nprint('OUT', torch.backends.cpu.get_cpu_capability())", "AVX2"),
        ("from tensorflow.python.util import _pywrap_util_port as port\nprint('OUT', port.IsMklEnabled())", "False"),
    ],
    ids=["torch", "tensorflow"],
)
def test_the_frameworks_do_not_choose_for_themselves(question, answer):
    with Bench(data=DATA, extract="official") as bench:
        assert f"OUT {answer}" in bench.suites["ds1000"].grade(bench.tasks("ds1000")[0], Submission(question)).log
