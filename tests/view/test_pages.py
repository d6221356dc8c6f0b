"""The views over many runs, in a real browser."""

import json
import random
import re
import shutil
from dataclasses import replace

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
    reused,
    tab,
    viewing,
    write_answers,
    write_recorded_runs,
    write_run,
)

from pytest_dsbench.cli import main
from pytest_dsbench.core.records import Usage
from pytest_dsbench.reports.causes import explain
from pytest_dsbench.store.folder import read_run
from support import Project

pytestmark = pytest.mark.slow
LONG_CHECK = (
    '`assert ax.spines["bottom"].get_edgecolor() == "dark red"' + " or it is some other colour" * 9 + "` failed"
)
ODD_NAME = "a b#c%2F&é"


@pytest.fixture(scope="module")
def only_tab():
    with chromium() as browser, tab(browser, timezone_id="Asia/Tokyo") as page:
        yield page


@pytest.fixture
def page(only_tab):
    with reused(only_tab) as page:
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
    assert main(["view", str(root), "--export", str(project.path / "site")]) == 0
    with viewing(project, root) as address:
        yield {"served": address, "exported": (project.path / "site/index.html").as_uri(), "root": root}


@pytest.fixture(scope="module")
def crowd(tmp_path_factory):
    """The export of 17 runs on 12 of 74 tasks, kept without their answers, and of some that do not go with them."""
    root = tmp_path_factory.mktemp("crowd") / "runs"
    failures = [
        result(10, "wrong_answer", message=f"The tests reject the result: {LONG_CHECK}", details={"raw": 1 / 3}),
        result(11, "runtime_error", message="The solution raised KeyError: 1", details={"known_fault": "Says 100."}),
    ]
    for number in range(15):
        results = [replace(own, usage=Usage(cost=0.1)) for own in (*passing(min(number, 10), 10), *failures)]
        write_run(root / f"r{number:02d}", results, day=number + 2, zone="+02:00", available=74)
    write_run(root / "blank", [*passing(2, 2), *(result(n, "no_answer") for n in range(2, 12))], available=74)
    write_run(root / "denied", [*passing(1, 9), result(9, "forbidden"), *failures], available=74)
    write_answers(write_run(root / "few", passing(2, 3), available=74), {"t001": "result = 1"})
    repaired = result(11, details={"repair": "hidden_input", "repair_reason": "Now 500."})
    write_run(root / "verified", [repaired, result(1, "api_error")], day=20, edition="verified")
    write_answers(write_run(root / "starter", passing(1, 1), day=21, data="starter"), {"t000": "x"}, {"t000": "Ours."})
    assert main(["view", str(root), "--export", str(root.parent / "site")]) == 0
    return root, (root.parent / "site/index.html").as_uri()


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
            expect(page.locator("[data-kind=submission] pre")).to_have_text("202")
            page.locator("[data-kind=submission] pre").select_text()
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
    expect(first.locator(".ranked td.name small")).to_have_text(["1", "2", re.compile("^17 of 40 unanswered")])
    expect(first.locator(".published td.name")).to_have_text(["gpt-4-0613", "gpt-3.5-turbo-0125"])
    expect(first.locator(".ranked .opponent")).to_have_text(["than ours/2", "than ours/1"])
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


def test_the_leaderboard_states_its_rule_and_why_a_run_is_short_of_answers(crowd, page):
    page.goto(crowd[1])
    official, verified = page.locator("section.card").first, page.locator("section.card").last
    expect(official.locator(".rule")).to_contain_text("these ranks are for 12 tasks only")
    expect(verified.locator("h2")).to_have_text("The benchmark's data, verified edition")
    expect(verified.locator(".rule")).to_contain_text("No run here has a grade for all its tasks")
    expect(verified.locator(".gap")).to_have_text("1 of 2 without a grade (api_error): it was api_error")
    expect(verified.locator(".badge, .published")).to_have_count(0)
    official.get_by_role("link", name="10 of 12 unanswered (no_answer)").click()
    expect(page.locator("#count")).to_have_text("10 of 12")


def test_every_point_is_named_by_keyboard_and_all_times_are_utc(crowd, page):
    page.goto(crowd[1])
    chart = page.locator("svg.chart").nth(1)
    expect(chart.locator("a")).to_have_count(18)
    chart.locator("[data-key=r10] a").focus()
    page.keyboard.press("Tab")
    expect(chart.locator(".name:visible")).to_have_text("r11: 83.3%, 2026-01-12 22:00 UTC")
    page.keyboard.press("Enter")
    expect(page.locator("header")).to_contain_text("Started 2026-01-12 22:00 UTC")
    page.get_by_role("link", name="Runs", exact=True).click()
    expect(page.locator("[data-run=r11] .started")).to_have_text("2026-01-12 22:00 UTC")


def test_failures_are_whole_and_can_be_searched_and_known_faults_stand_out(crowd, page):
    page.goto(f"{crowd[1]}#/run/r10?outcome=failure")
    expect(page.locator("td.message")).to_have_text([LONG_CHECK, "KeyError: 1Known fault Says 100."])
    assert hidden_or_cut(page) == []
    for query, name in (('ax.spines["bottom"]', "t010"), ("known_fault", "t011"), ('== "dark red"', "t010")):
        page.fill("#search", query)
        expect(page.locator("td.name")).to_have_text([name])
    page.click("a[data-task]")
    expect(page.locator("dialog .facts dd").last).to_have_text("0.333333")
    page.goto(f"{crowd[1]}#/task/ds1000/t011")
    expect(page.locator("p.fault")).to_have_text(["Known fault: Says 100.", "Repaired (hidden input): Now 500."])
    page.goto(f"{crowd[1]}#/run/verified?task=ds1000/t011")
    expect(page.locator("dialog p.fault")).to_have_text("Repaired (hidden input): Now 500.")
    page.goto(f"{crowd[1]}#/tasks/ds1000?q=status:forbidden")
    expect(page.locator("td.name")).to_have_text(["t009"])


def test_a_run_without_its_answers_says_so_and_a_selection_is_a_difference(crowd, page):
    page.goto(f"{crowd[1]}#/compare/r01/few?task=t001")
    expect(page.locator("[data-side=A] .notice").last).to_contain_text("Not kept in this folder")
    expect(page.locator("[data-side=B] pre").first).to_have_text("result = 1")
    expect(page.locator(".diff")).to_have_count(0)
    expect(page.locator("#setup tr").last.locator("td")).to_have_text(
        ["ds1000.selection", "12 tasks (only here: t003, t004, t005, t006, t007 and 4 more)", "3 tasks"]
    )
    page.goto(f"{crowd[1]}#/run/r01?task=ds1000/t000")
    expect(page.locator("dialog")).to_contain_text("Not kept in this folder")


def test_an_export_compares_two_runs_in_either_order(crowd, page):
    root, address = crowd
    page.goto(address)
    for name in ("r10", "r03"):
        page.get_by_label(f"Compare {name}").check()
    page.click("#compare")
    expect(page.locator(".total")).to_have_text("+58.3")
    turned = page.evaluate("fetchDocument(['compare', 'r10', 'r03'])")
    whole = explain(read_run(root / "r10"), read_run(root / "r03"))
    rounded = [json.loads(json.dumps(part), parse_float=lambda text: round(float(text), 9)) for part in (turned, whole)]
    assert rounded[0] == rounded[1]


def test_compare_opens_runs_that_compare_and_a_count_leads_to_its_tasks(crowd, page):
    page.goto(f"{crowd[1]}#/compare")
    page.wait_for_url(re.compile("#/compare/r13/r14$"))
    page.goto(f"{crowd[1]}#/compare/r01/denied")
    for cause, task in (("KeyError", "t011"), ("forbidden", "t009")):
        page.get_by_role("button", name=cause).click()
        expect(page.locator(".flips td.name")).to_have_text([task])
    page.click("a[data-task]")
    expect(page.locator("[data-side] .notice.failure b")).to_have_text(["wrong_answer", "forbidden"])


def test_a_link_from_a_task_on_other_data_opens_that_task(crowd, page):
    page.goto(f"{crowd[1]}#/run/starter?task=ds1000/t000")
    page.get_by_role("link", name="This task in all runs").click()
    expect(page.locator(".tries td.name")).to_have_text(["starter"])
    expect(page.locator("main [data-kind=prompt] pre")).to_have_text("Ours.")


def test_the_focus_stays_on_its_row_while_a_table_changes(checkpoints, page):
    root = checkpoints["root"]
    page.goto(f"{checkpoints['served']}#/board/ds1000")
    link = page.locator("tr[data-run=regraded] a.run")
    link.focus()
    try:
        for name in ("new", "newer"):  # With them, its grader becomes the usual one, and its row changes tables.
            write_run(root / name, passing(39), grader="v2")
        expect(page.locator(".ranked a.run")).to_have_text(["new", "newer", "regraded", "elsewhere"])
        expect(link).to_be_focused()
    finally:
        for name in ("new", "newer"):
            shutil.rmtree(root / name)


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
