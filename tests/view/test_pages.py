"""The views over many runs, in a real browser."""

import json
import random
import re

import pytest
from playwright.sync_api import expect
from runs.kit import write_agent, write_quiz
from view.kit import (
    ATTACK,
    PHONE,
    chromium,
    hidden_or_cut,
    passing,
    result,
    tab,
    viewing,
    write_answers,
    write_recorded_runs,
    write_run,
)

from pytest_dsbench.core.records import Usage
from support import Project

pytestmark = pytest.mark.slow
ODD_NAME = "a b#c%2F&é"


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    with tab(browser) as page:
        yield page


@pytest.fixture(scope="module")
def checkpoints(tmp_path_factory):
    """Two checkpoints, of which the later is cut short 17 times, among runs that cannot be ranked or read."""
    project = Project(tmp_path_factory.mktemp("checkpoints"))
    root = project.path / "runs"
    for day, (name, cut, most) in enumerate((("ours/1", 0, 4096), ("ours/2", 17, 64)), 1):
        statuses = ["truncated"] * cut + ["passed"] * (30 - cut) + ["wrong_answer"] * 10
        results = [result(n, status, usage=Usage(10, 0, most, 0, most / 1e4)) for n, status in enumerate(statuses)]
        run = write_run(root / name, results, agent="ours", day=day, settings={"max_tokens": most})
        write_answers(run, {"t000": f"import os\nresult = total(days, {most})", "t001": ATTACK * day})
    write_run(root / ODD_NAME, passing(10, 10), agent=ATTACK, day=3, available=40)
    write_run(root / "regraded", passing(35), day=4, grader="v2")
    write_run(root / "elsewhere", passing(40), day=5, data="other")
    project.write("runs/broken/run.json", "{")
    project.write("runs/later/run.json", json.dumps({"format": 2}))
    assert project.dsbench("view", root, "--export", "site").code == 0
    with viewing(project, root) as address:
        yield {"served": address, "exported": (project.path / "site/index.html").as_uri()}


@pytest.fixture(params=["served", "exported"])
def home(request, checkpoints, page):
    address = checkpoints[request.param]
    yield address
    assert [url for url in page.requests if not url.startswith(address.removesuffix("index.html"))] == []


@pytest.mark.shared
def test_the_recorded_models_rank_as_published_and_a_flip_shows_both_answers(project, page):
    write_recorded_runs(project.path / "runs")
    with viewing(project, "runs") as address:
        page.goto(address)
        rows = page.locator("tr[data-run]")
        expect(rows.locator("a.run")).to_have_text(["gpt-4-0613", "gpt-3.5-turbo-0125", "codex002"])
        expect(page.locator("tr.paper td.value")).to_have_text(["51.0%", "39.4%"])
        assert [row.locator(".badge").all_inner_texts() for row in rows.all()] == [
            ["better", "first"],
            ["not distinguishable", "worse"],
            ["worse"],
        ]
        expect(rows.first).to_contain_text("better than 2 of 2 others")
        assert not [url for url in page.requests if "/item/" in url or "/run/" in url], "transcripts load on demand"

        rows.first.get_by_text("better", exact=True).click()
        expect(page.locator("h2").first).to_have_text("ds1000 B is better")
        page.select_option("#went", "better")
        task = page.locator("a[data-task]").first
        name = task.inner_text()
        task.click()
        answers = [
            (project.path / "runs" / model / "tasks/ds1000" / name / "submission.txt").read_text()
            for model in ("gpt-3.5-turbo-0125", "gpt-4-0613")
        ]
        expect(page.locator("[data-side] [data-kind=submission] pre")).to_have_text(answers)
        expect(page.locator("[data-side] .notice b")).to_have_text(["wrong_answer", "passed"])


def test_a_run_that_starts_later_appears_and_its_count_rises(project, page):
    write_quiz(project)
    waiting = "import time\n    while number >= 101 + 4 * len(os.listdir('open')): time.sleep(0.02)"
    write_agent(project, before=waiting)
    (project.path / "open").mkdir()
    with viewing(project, ".") as address:
        page.goto(address)
        expect(page.locator("main")).to_contain_text("There is no run to rank")
        page.evaluate("window.sameLoad = true")
        run = project.start("pytest", "--agent=solver", "--dsbench-data=quiz")
        try:
            expect(page.locator(".running .done")).to_have_text("0 of 24")
            project.write("open/1", "")
            expect(page.locator(".running .done")).to_have_text("4 of 24")
            page.click(".running a")
            page.fill("#search", "q01")
            page.get_by_role("link", name="c01-q01").click()
            expect(page.locator("[data-kind=reply] pre")).to_have_text("202")
            page.locator("[data-kind=reply] pre").select_text()
            project.write("open/2", "")
            expect(page.locator("header .done")).to_have_text("8 of 24")
            assert (page.input_value("#search"), page.evaluate("String(getSelection())")) == ("q01", "202")
        finally:
            run.kill()
            run.communicate()
        expect(page.locator("header .badge")).to_have_text("unfinished")
        assert page.evaluate("window.sameLoad")
    expect(page.get_by_role("status")).to_contain_text("dsbench view does not answer")


def test_runs_that_cannot_be_ranked_or_read_are_marked_and_hide_no_other(home, page):
    page.goto(home)
    expect(page.locator("main .notice b")).to_have_text(["broken: damaged.", "later: newer format."])
    first, second = page.locator("section.card").all()
    expect(first.locator(".ranked td.name small")).to_have_text(["1", "published", "published", "2"])
    partial, regraded = first.locator(".unranked tr[data-run]").all()
    expect(partial).to_contain_text("partial: 10 of 40 tasks selected")
    expect(partial).to_contain_text("0.0 on 10 shared tasks")
    expect(regraded).to_contain_text("other grader: v2, not v1")
    expect(second).to_contain_text("Other data")
    expect(second.locator("a.run")).to_have_text(["elsewhere"])
    assert first.locator("svg").evaluate_all("all => all.map(chart => chart.querySelectorAll('circle').length)") == [
        2,
        4,
    ]
    page.select_option("#agent", "ours")
    expect(first.locator("svg").last.locator(".label")).to_have_text(["75.0%", "32.5%"])
    partial.locator("a.run").click()
    expect(page.locator("h1")).to_have_text(ATTACK)


def test_a_comparison_says_why_a_checkpoint_got_worse(home, page):
    page.goto(home)
    for name in ("ours/2", "ours/1"):
        page.get_by_label(f"Compare {name}").press("Space")
    page.press("#compare", "Enter")
    expect(page.locator(".total")).to_have_text("\N{MINUS SIGN}42.5")
    expect(page.locator("#setup td")).to_have_text(["agent.max_tokens", "4096", "64"])
    for name, cells in (("truncated", ["0", "17", "+17"]), ("output tokens", ["4,096", "64", "\N{MINUS SIGN}98%"])):
        expect(page.locator(".changes tr", has_text=name).locator("td.number")).to_have_text(cells)
    expect(page.get_by_label("+17, beyond noise")).to_be_visible()
    page.get_by_role("button", name="Pandas").click()
    expect(page.locator("#count")).to_have_text("9 of 17")
    page.keyboard.press("Enter")
    expect(page.locator("dialog")).to_be_visible()
    page.reload()
    expect(page.locator(".diff > *")).to_have_text(
        ["import os", "result = total(days, 4096)", "result = total(days, 64)"]
    )
    expect(page.locator(".diff mark")).to_have_text(["4096", "64"])
    expect(page.locator("[data-side] .notice")).to_have_text(["passed: it was passed", "truncated: it was truncated"])
    page.goto(f"{home}#/compare/ours~1/ours~2?task=t001")
    expect(page.locator(".diff > *")).to_have_text([ATTACK, ATTACK * 2])
    page.goto(f"{home}#/compare/ours~1/elsewhere")
    expect(page.locator("main")).to_contain_text("ds1000 is not compared: the runs are on other data")


def test_tasks_that_no_run_solves_lead_to_each_runs_try(home, page):
    page.goto(f"{home}#/tasks")
    page.click("[data-solved=none]")
    expect(page.locator("td.name")).to_have_text([f"t{number:03d}" for number in range(35, 40)])
    page.goto(f"{home}#/task/ds1000/t000")
    tries = page.locator("table.tries").first
    expect(tries.locator("td.status")).to_have_text(["passed", "passed", "passed", "truncated"])
    tries.get_by_text("truncated", exact=True).click()
    expect(page.locator("dialog [data-kind=submission] pre")).to_contain_text("total(days, 64)")


def test_every_view_reloads_to_itself_and_fits_a_phone(checkpoints, page):
    page.set_viewport_size(PHONE)
    for view in (
        "board/ds1000?pick=ours~1",
        "runs",
        "compare/ours~1/ours~2?task=t001",
        "tasks/ds1000?solved=some",
        "task/ds1000/t001",
    ):
        page.goto(f"{checkpoints['served']}#/{view}")
        page.reload()
        expect(page.locator("dialog .diff" if "task=" in view else "main table").first).to_be_visible()
        assert page.url.endswith(view)
        assert hidden_or_cut(page, "body") == [], view
    for view, message in (
        ("run/gone", "no run gone"),
        ("%", "no page at this address"),
        ("task/ds1000/x", "No run has"),
    ):
        page.goto(f"{checkpoints['served']}#/{view}")
        expect(page.locator("main")).to_contain_text(message)


def test_highlighting_and_diffs_lose_no_character(checkpoints, page):
    rng = random.Random(0)
    pieces = [
        "\n",
        "\n",
        " ",
        "'",
        '"""',
        "#",
        "\\",
        "```",
        "```sh",
        "<code>",
        "</code>",
        "if",
        "f(",
        "1.5",
        "é😀",
        "$x",
    ]
    texts = ["".join(rng.choices(pieces, k=rng.randrange(40))) + "." for _ in range(400)]
    page.goto(checkpoints["exported"])
    shown = page.evaluate(
        """(texts) => texts.map((text, place) => {
            const diff = diffView(text, texts.at(place - 1), "python");
            const side = (other) => [...diff.children].filter((line) => !line.matches(other)).map((line) => line.textContent).join("");
            return [h("pre", withCode(text)).textContent, h("pre", highlighted(text, "shell")).textContent, side("ins"), side("del")];
        })""",
        texts,
    )
    assert shown == [[text, text, f"{text}\n", f"{texts[place - 1]}\n"] for place, text in enumerate(texts)]
    assert not any(re.match("http", url) for url in page.requests)
