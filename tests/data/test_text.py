import random

import pytest

from pytest_dsbench.util.text import decode


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_short_texts_read_as_they_were_saved(encoding):
    rng = random.Random(0)
    for _ in range(60):
        text = "".join(rng.choices(["a,b\n", "1.5 ", "model: x\n", "café ", "€5", "Zürich", "£1.5", "20 °C"], k=3))
        assert decode(text.encode(encoding)) == text


@pytest.mark.parametrize("data", ["a,b\n1,2".encode("utf-16")[:-1], b"PK\3\4\0\0", b"\x81\x8d\x8f"])
def test_what_is_no_text_is_not_guessed_at(data):
    assert decode(data) is None
