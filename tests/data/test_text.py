import random

import pytest

from pytest_dsbench.core.errors import DataError
from pytest_dsbench.store.data import read_text
from pytest_dsbench.suites.analysis.sheets.delimited import read_csv
from pytest_dsbench.util.text import decode


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_short_texts_read_as_they_were_saved(encoding):
    rng = random.Random(0)
    for _ in range(60):
        text = "".join(rng.choices(["a,b\n", "1.5 ", "model: x\n", "café ", "€5", "Zürich", "£1.5", "20 °C"], k=3))
        assert decode(text.encode(encoding)) == text


@pytest.mark.parametrize(
    "data",
    [
        "a,b\n1,2".encode("utf-16")[:-1],
        "Город;Выручка\n1;5\n".encode("cp1251"),
        "Miasto;Sprzedaż\nŁódź;5\n".encode("cp1250"),
        "城市,收入\n北京,5\n".encode("gbk"),
        "Town;Rate\nZürich;5\n".encode("cp1252"),
    ],
)
@pytest.mark.parametrize("read", [read_text, read_csv])
def test_a_code_page_is_not_guessed_at(tmp_path, read, data):
    (tmp_path / "sales.csv").write_bytes(data)
    with pytest.raises(DataError, match=r"sales\.csv is not UTF-8 text; save it as UTF-8"):
        read(tmp_path / "sales.csv")
