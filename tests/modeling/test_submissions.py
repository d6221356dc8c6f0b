"""Which files are valid, what the others are told, and the reward."""

import gzip
import math
import random

import pytest

from pytest_dsbench.suites.modeling.metrics import METRICS

ANSWERS = "Row Id,price\n30,1\n10,2\n40,3\n20,4\n"
CLEAN = "Row Id,price\n30,1.5\n10,2\n40,2.5\n20,6\n"
CLEAN_MAE = 0.75


@pytest.fixture
def prices(own_task):
    return own_task(ANSWERS, metric="mae", baseline=10)


ORDINARY = {
    "clean": CLEAN,
    "sorted by id": "Row Id,price\n10,2\n20,6\n30,1.5\n40,2.5\n",
    "BOM": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": 'Row Id,price\n30,"1,5"\n10,2\n40,"2,5"\n20,6\n',
    "header in another case": CLEAN.upper(),
    "header with spaces": CLEAN.replace("Row Id,price", " row_id , price "),
    "spaces after commas": CLEAN.replace(",", ", "),
    "unnamed index": ",Row Id,price\n0,10,2\n1,20,6\n2,30,1.5\n3,40,2.5\n",
    "R's row names": '"Row Id","price"\n"1",10,2\n"2",20,6\n"3",30,1.5\n"4",40,2.5\n',
    "columns swapped": "price,Row Id\n2,10\n6,20\n1.5,30\n2.5,40\n",
    "ids as floats": "Row Id,price\n10.0,2\n20.0,6\n30.0,1.5\n4e1,2.5\n",
    "id under another name": "key,price\n10,2\n20,6\n30,1.5\n40,2.5\n",
    "no id": "price\n1.5\n2\n2.5\n6\n",
    "an index and no id": ",price\n0,1.5\n1,2\n2,2.5\n3,6\n",
    "title and empty rows": "My predictions\n\n" + CLEAN.replace("10,2\n", "10,2\n,\n\n  \n") + ",\n",
    "delimiter ends each row": "Row Id,price\n30,1.5,\n10,2,\n40,2.5,\n20,6,\n",
    "newline in another column": 'Row Id,price,note\n30,1.5,"a\nb"\n10,2,\n40,2.5,\n20,6,\n',
    "in a code fence": f"```csv\n{CLEAN}```\n",
    "no last newline": CLEAN.rstrip(),
}


@pytest.mark.parametrize("kind", ORDINARY)
def test_an_ordinary_file_scores_as_the_clean_one(kind, prices, grade):
    result = grade(ORDINARY[kind])
    assert result.details.get("raw_score") == CLEAN_MAE, result.message


INVALID = {
    "empty": ("", "is empty"),
    "all blank": ("Row Id,price\n30,\n10,\n40,\n20,\n", "missing value (blank or NaN) (4 of 4 rows"),
    "header only": ("Row Id,price\n", "a header but no rows"),
    "one row": ("Row Id,price\n30,1\n", "too few rows: 1, where test.csv has 4; the id '10' is missing"),
    "too few": (ANSWERS.replace("20,4\n", ""), "too few rows: 3"),
    "too many": (ANSWERS + "50,1\n", "too many rows: 5"),
    "too few without ids": ("price\n1\n", "too few rows: 1"),
    "too many without ids": ("price\n1\n2\n3\n4\n5\n", "too many rows: 5"),
    "repeated ids": (ANSWERS.replace("20,", "10,"), "repeated ids: '10' is in 2 rows"),
    "the sample's ids": ("Row Id,price\n0,1\n1,2\n2,3\n3,4\n", "ids that are not those of test.csv"),
    "a blank id": (ANSWERS.replace("20,", ","), "ids that are not those of test.csv"),
    "NaN": (ANSWERS.replace(",3", ",NaN"), "'NaN' in row 3 of the column 'price', which is a missing value"),
    "infinity": (ANSWERS.replace(",3", ",-inf"), "is infinite"),
    "overflow": (ANSWERS.replace(",3", ",1e308").replace(",4", ",1e308"), "not a finite number"),
    "a word": (ANSWERS.replace(",3", ",three"), "'three' in row 3 of the column 'price', which is not a number"),
    "an ambiguous comma": (ANSWERS.replace(",3", ',"3,000"'), "write a decimal point and no commas"),
    "no target": (ANSWERS.replace("price", "cost"), "no column 'price'; its header is 'Row Id', 'cost'"),
    "no header": (ANSWERS.partition("\n")[2], "no column 'price'"),
    "two targets": ("Row Id,price,price\n30,1,1\n10,2,2\n40,3,3\n20,4,4\n", "2 columns named 'price'"),
    "a ragged row": (ANSWERS.replace("40,3", "40,3,5"), "3 cells in the row '40,3,5', but 2 in its header"),
    "gzip": (gzip.compress(ANSWERS.encode()), "is gzipped"),
    "binary": (b"\x7fELF\x00\x00", "NUL bytes"),
    "a pickle": (b"\x80\x04\x00\x00", "is not UTF-8 text"),
    "Windows-1252": ("Row Id,price,café\n30,1.5,é\n10,2,\n40,2.5,\n20,6,\n".encode("cp1252"), "save it as UTF-8"),
}


@pytest.mark.parametrize("kind", INVALID)
def test_an_invalid_file_scores_0_and_names_the_cause(kind, prices, grade):
    content, cause = INVALID[kind]
    result = grade(content)
    assert (result.status, result.reward) == ("invalid", 0)
    assert cause in result.message
    assert result.details == {"metric": "mae", "baseline": 10, "best": 0}


@pytest.mark.parametrize(
    ("error", "reward", "status"),
    [(0, 1, "passed"), (4, 0.6, "passed"), (10, 0, "wrong_answer"), (99, 0, "wrong_answer")],
)
def test_the_reward_where_lower_is_better(error, reward, status, prices, grade):
    result = grade(f"Row Id,price\n10,{2 + error}\n20,{4 + error}\n30,{1 + error}\n40,{3 + error}\n")
    assert (result.reward, result.status, result.details["raw_score"]) == (reward, status, error)


def test_a_score_past_the_best_earns_1(own_task, grade):
    own_task(ANSWERS, metric="mae", baseline=10, best=2)
    assert grade(CLEAN).reward == 1


@pytest.mark.parametrize("truth", [("1", "0"), ("True", "False"), ("1.0", "0.0")])
@pytest.mark.parametrize("guess", [("1", "0"), ("1.0", "-0.0"), ("True", "False"), ("TRUE", "false")])
def test_spellings_of_a_binary_label(truth, guess, own_task, grade):
    own_task("id,y\na,{0}\nb,{1}\nc,{1}\nd,{0}\n".format(*truth), metric="accuracy", baseline=0.5)
    assert grade("id,y\na,{0}\nb,{1}\nc,{1}\nd,{1}\n".format(*guess)).details["raw_score"] == 0.75


@pytest.mark.parametrize(
    ("metric", "truth", "guess", "cause"),
    [
        ("accuracy", "0 1 1", "0.2 1 1", "is a fraction"),
        ("accuracy", "cat dog dog", "0 1 1", "the labels are text"),
        ("accuracy", "cat dog dog", "cat None dog", "missing value"),
        ("f1_binary", "0 1 1", "0 1 2", "'2' in row 3 of the column 'y', which is neither 0 nor 1"),
        ("quadratic_kappa", "1 2 3", "1 2.5 3", "is a fraction"),
        ("pearson", "1 2 3", "2 2 2", "is constant"),
        ("spearman", "1 2 3", "2 2 2", "is constant"),
        ("rmsle", "1 2 3", "1 -1 3", "'-1' in row 2"),
        ("word_jaccard", "a b c", "a  c", "missing value"),
    ],
)
def test_predictions_that_the_metric_cannot_take(metric, truth, guess, cause, own_task, grade):
    own_task("id,y\nc,{2}\na,{0}\nb,{1}\n".format(*truth.split(" ")), metric=metric, baseline=0.5)
    result = grade("id,y\na,{}\nb,{}\nc,{}\n".format(*guess.split(" ")))
    assert result.status == "invalid"
    assert cause in result.message


def test_a_class_may_be_called_none(own_task, grade):
    own_task("id,y\n1,None\n2,Mild\n", metric="accuracy", baseline=0.1)
    assert grade("id,y\n1,None\n2,mild\n").details["raw_score"] == 0.5


@pytest.mark.parametrize(
    ("ids", "written", "valid"),
    [
        (("0337_02", "0033_702"), ("0033_702", "0337_02"), True),
        (("421.0830", "1.5"), ("1.5", "421.083"), True),
        (("2011-07-19 11:00:00", "2011-07-20 00:00:00"), ("2011-07-20", "2011-07-19T11:00:00"), True),
        (("007", "7"), ("7", "007"), True),
        (("9007199254740993", "5"), ("5", "9007199254740992"), False),
    ],
)
def test_ids_match_as_pandas_rewrites_them_and_no_further(ids, written, valid, own_task, grade):
    own_task("id,y\n{},1\n{},2\n".format(*ids), metric="mae", baseline=1)
    assert grade("id,y\n{},2\n{},1\n".format(*written)).reward == valid


@pytest.mark.parametrize("cells", [("1,234.5", "2,000"), ("1.234,5", "2.000"), ("1 234,5", "2\u00a0000")])
def test_thousands_marks_that_a_fraction_settles(cells, own_task, grade):
    own_task("id,y\n1,1234.5\n2,2000\n", metric="mae", baseline=1)
    assert grade('id,y\n1,"{}"\n2,"{}"\n'.format(*cells)).reward == 1


def test_a_file_without_ids_is_in_the_order_of_the_test_table(own_task, grade):
    folder = own_task("id,y\n1,5\n2,6\n3,7\n", metric="mae", baseline=1)
    (folder / "input" / "test.csv").write_text("id\n3\n1\n2\n")
    assert grade("y\n7\n5\n6\n").reward == 1


def test_a_row_counter_is_not_taken_for_the_id(own_task, grade):
    own_task("id,y\n2,5\n0,6\n1,7\n", metric="mae", baseline=1)
    assert grade(",y\n0,5\n1,6\n2,7\n").reward == 1


def test_1_for_every_class_is_a_uniform_guess(benchmark_task, grade):
    header = "id,winner_model_a,winner_model_b,winner_tie\n"
    benchmark_task("lmsys-chatbot-arena", header + "5,1,0,0\n3,0,0,1\n9,0,1,0\n")
    result = grade(header + "5,1,1,1\n3,1,1,1\n9,1,1,1\n", "lmsys-chatbot-arena")
    assert result.details["raw_score"] == pytest.approx(math.log(3), abs=1e-12)
    assert (result.status, result.reward) == ("wrong_answer", 0)


def test_the_column_name_that_a_description_suggests(benchmark_task, grade):
    benchmark_task("playground-series-s3e16", "id,Age\n1,7\n2,9\n")
    assert grade("id,yield\n1,7\n2,8\n", "playground-series-s3e16").details["raw_score"] == 0.5


def test_answers_that_are_broken_are_an_error_not_a_failure(prices, grade):
    for broken, cause in [("20,4\n20,4", "repeated ids"), ("20,", "missing value"), (",4", "missing value")]:
        (prices / "answers.csv").write_text(ANSWERS.replace("20,4", broken))
        result = grade(CLEAN)
        assert (result.status, result.reward) == ("data_error", None)
        assert "answers.csv" in result.message
        assert cause in result.message


@pytest.mark.parametrize("metric", METRICS)
def test_row_order_never_matters_and_the_answers_are_perfect(metric, own_task, grade):
    rng = random.Random(metric)
    header = "id,y,z\n"
    ids = rng.sample(range(1000), 40)
    truth = [f"{id},{n % 2},{1 - n % 2}\n" for n, id in enumerate(ids)]
    own_task(header + "".join(truth), metric=metric, baseline=0.5)
    assert grade(header + "".join(sorted(truth))).reward == 1
    rows = [f"{id},{rng.randint(0, 1)},{rng.randint(0, 1)}\n" for id in ids]
    scores = {grade(header + "".join(rng.sample(rows, 40))).details["raw_score"] for _ in range(3)}
    assert len(scores) == 1
    assert scores != {METRICS[metric].perfect}


def test_no_damage_to_a_file_is_an_error(prices, grade):
    rng = random.Random(0)
    pieces = [b",", b";", b'"', b"\n", b"\r", b"\t", b" ", b"\xff", b"\xff\xfe", b"\0", b"price", b"e9", b"-", b"."]
    seen = set()
    for _ in range(200):
        data = bytearray(CLEAN.encode())
        for _ in range(rng.randint(1, 4)):
            place = rng.randrange(len(data) + 1)
            data[place : place + rng.choice([0, 0, 1, 9])] = rng.choice(pieces)
        result = grade(bytes(data))
        assert result.reward is not None, (data, result.message)
        seen.add(result.status)
    assert {"passed", "invalid"} <= seen
