"""One run's page in a real browser: as ``report.html``, and in ``dsbench view``."""

import json
import re
import shutil
import struct
import zlib

import pytest
from model_server import KEY, ModelServer, calls, say
from playwright.sync_api import expect
from runs.kit import write_agent, write_quiz
from view.kit import ATTACK, PHONE, chromium, hidden_or_cut, reused, tab, viewing

from pytest_dsbench.cli import main
from pytest_dsbench.store.data import STARTER
from support import Project

pytestmark = pytest.mark.slow
WRONG_CODE = {"pandas-000": "result = df['none']", "pandas-001": "result = 1 / 0", "numpy-007": "result = {}['none']"}
WRONG_CODE |= {"numpy-008": "result = (a / a.sum()).tolist()", "matplotlib-012": "plt.plot(day, visits)"}
PLOT = {
    "prompt": "Draw a line.",
    "reference_code": "plt.figure(figsize=(3, 2)).gca().plot([1, 2])",
    "code_context": "import matplotlib.pyplot as plt\n"
    "def test_execution(solution):\n    exec(solution, {'plt': plt})\n    plt.savefig('output.png')\n",
    "metadata": {"problem_id": 20, "library": "Matplotlib"},
}


def one_pixel():
    chunks = (
        (b"IHDR", struct.pack(">IIBBBBB", 1, 1, 8, 0, 0, 0, 0)),
        (b"IDAT", zlib.compress(b"\0\0")),
        (b"IEND", b""),
    )
    framed = (struct.pack(">I", len(d)) + kind + d + struct.pack(">I", zlib.crc32(kind + d)) for kind, d in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def think_look_and_submit(request):
    if not request.results:
        return calls(
            ("bash", {"command": "echo $((6 * 7))"}), ("bash", '{"command": '), reasoning="Look before answering."
        )
    return say("<code>result = df.groupby('branch')['days'].sum()</code>", usage=(250, 0, 31, 0))


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Real runs, and the address of the viewer over them."""
    project = Project(tmp_path_factory.mktemp("pages"))

    def run(name, *options, **more):
        project.pytest(*options, f"--dsbench-out=runs/{name}", out=False, **more)

    quiz = write_quiz(project)
    (quiz / "data_analysis/data/00000001/chart.png").write_bytes(one_pixel())
    project.write("quiz/data_analysis/data/00000003/introduction.txt", "A long story. " * 14_285)
    write_agent(project, before=f"assert number != 124\n    if number == 101: return {ATTACK!r}")
    run("quiz", "--agent=solver", "--dsbench-epochs=5", data="quiz")
    project.write_lines("answers.jsonl", [{"task": task, "answer": code} for task, code in WRONG_CODE.items()])
    run("replay", "--agent=replay:answers.jsonl", "-k", " or ".join(WRONG_CODE))
    with (shutil.copytree(STARTER, project.path / "own") / "ds1000/ds1000.jsonl").open("a") as problems:
        problems.write(json.dumps(PLOT))
    run("reference", "--agent=reference", "-k", "matplotlib-020 or c90-q01 or ferry-delays", data="own")
    project.write("agents/model.yaml", "model: test-model\ntemperature: 0.25\nprices: {input: 10000, output: 0}\n")
    with ModelServer(think_look_and_submit) as server:
        run("model", "--agent=model", "-k", "pandas-000", env=server.env)
    assert main(["view", str(project.path / "runs/replay"), "--export", str(project.path / "site")]) == 0
    with viewing(project, "runs") as address:
        yield project.path / "runs", address


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def only_tab(browser):
    with tab(browser, timezone_id="Asia/Tokyo") as page:
        yield page


@pytest.fixture(params=["report", "viewer"])
def visit(request, site, only_tab):
    """Opens a run in either page, once for each test. The export has only the run ``replay``."""
    folder, address = site
    with reused(only_tab) as page:

        def visit(name, task=None):
            starts = {"report": (folder / name / "report.html").as_uri(), "viewer": f"{address}#/run/{name}"}
            page.goto(starts.get(request.param, f"{(folder.parent / 'site/index.html').as_uri()}#/run/run"))
            expect(page.locator("h1")).to_contain_text({"quiz": "solver"}.get(name, name))
            expect(page.locator("#count")).to_be_visible()
            if task:
                page.get_by_role("link", name=task, exact=True).click()
                expect(page.locator("dialog h2")).to_contain_text(f"[{task}]")
            return page

        visit.is_report = request.param == "report"
        yield visit
        own = address if request.param == "viewer" else folder.parent.as_uri()
        assert [url for url in page.requests if not url.startswith((own, "data:"))] == []


def test_scores_filters_and_sorting(visit):
    page = visit("quiz")
    rows, count = page.locator("tbody tr"), page.locator("#count")
    headline = page.locator("section[data-suite=analysis]").inner_text()
    for part in ("60.9%", "95% interval", "incomplete: 5 of 120", "gpt-4o-2024-05-13", "28.1%", "agent_error"):
        assert part in headline

    page.select_option("#outcome", "error")
    expect(rows).to_have_count(5)
    rows.first.click()
    expect(page.locator("dialog pre").last).to_contain_text("AssertionError")
    page.keyboard.press("Escape")
    expect(page.locator("a[data-task]").first).to_be_focused()
    page.wait_for_url(lambda url: "task=" not in url)  # Closing goes back in the history, which would undo a click.

    page.click("button.row[data-search='challenge:c02']")
    expect(count).to_have_text("20 of 120")
    page.click("[data-sort=reward]")
    expect(rows.first).to_contain_text("wrong_answer")

    page.fill("#search", "twice 117?")
    expect(count).to_have_text("0 of 120")
    page.check("#deep")
    expect(count).to_have_text("5 of 120")


def test_a_reply_stays_text_even_without_the_pages_policy(site, browser):
    folder, address = site
    for start in (f"{(folder / 'quiz/report.html').as_uri()}#/", f"{address}#/run/quiz"):
        with tab(browser, bypass_csp=True) as page:
            page.goto(f"{start}?task=analysis/c01-q01@2")
            expect(page.locator("dialog")).to_be_visible()
            assert page.locator("dialog pre").all_inner_texts().count(ATTACK) == 1


def test_the_report_has_its_scores_where_scripts_are_blocked(site, browser):
    page = browser.new_context(java_script_enabled=False).new_page()
    page.goto((site[0] / "quiz/report.html").as_uri())
    assert "60.9%" in page.inner_text("main")


def test_stored_answers_have_their_prompts(visit):
    assert "Each row is a library loan" in visit("replay", "pandas-000").inner_text("[data-kind=prompt]")
    assert "Skerry" in visit("reference", "c90-q01").inner_text("[data-kind=prompt]")
    assert "a ferry arrives late" in visit("reference", "ferry-delays").inner_text("[data-kind=prompt]")


def test_a_plotting_answer_shows_its_picture(visit):
    picture = visit("reference", "matplotlib-020").locator("[data-kind=picture] img")
    assert picture.evaluate("image => image.decode().then(() => [image.naturalWidth, image.naturalHeight])") == [
        300,
        200,
    ]


@pytest.mark.parametrize("visit", ["report", "viewer", "export"], indirect=True)
def test_a_failure_shows_the_reference_the_check_and_both_pictures(visit):
    page = visit("replay", "matplotlib-012")
    expect(page.locator("[data-kind=reference] pre")).to_have_text("plt.plot(day, visits) plt.yscale('log')")
    expect(page.locator("[data-kind=check] pre")).to_contain_text("def exec_test")
    expect(page.locator("[data-kind=check] mark")).to_have_text(re.compile(r"^\s*assert .*get_yscale.*\s*$"))
    ours, theirs = (page.locator(f"[data-kind={kind}] img") for kind in ("picture", "expected"))
    assert theirs.evaluate("image => image.decode().then(() => image.naturalWidth)") > 300
    assert ours.get_attribute("src") != theirs.get_attribute("src")
    assert ours.bounding_box()["y"] == theirs.bounding_box()["y"]
    assert page.locator("dialog pre").all_inner_texts().count(WRONG_CODE["matplotlib-012"]) == 1
    page.set_viewport_size(PHONE)
    assert hidden_or_cut(page, "dialog") == []
    page.click("#close")
    expect(page.locator("tr", has_text="numpy-008").locator(".message")).to_have_text(
        re.compile(r"^result\[0, 0\] is 0\.\d{1,7}, expected 0\.\d{1,7}$")
    )


def test_an_address_survives_a_reload_and_back_closes_the_task(visit):
    page = visit("quiz")
    page.fill("#search", "c02-q03")
    page.get_by_role("link", name="c02-q03@4").click()
    expect(page.locator("dialog")).to_be_visible()
    copy = page.context.new_page()
    copy.goto(page.url)
    page.reload()
    for shown in (copy, page):
        expect(shown.locator("dialog h2")).to_have_text("dsbench/analysis::test_task[c02-q03@4]")
        expect(shown.locator("#count")).to_have_text("5 of 120")
    page.go_back()
    copy.click("#close")
    for shown in (copy, page):
        expect(shown.locator("dialog")).to_be_hidden()
        expect(shown.locator("#search")).to_have_value("c02-q03")
        shown.wait_for_url(lambda url: "task=" not in url)
    copy.close()


def test_controls_and_table_agree_after_leaving_and_coming_back(visit):
    page = visit("quiz")
    page.click("button.row[data-search='challenge:c02']")
    page.select_option("#outcome", "failure")
    expect(page.locator("#count")).to_have_text("10 of 120")
    page.goto("about:blank")
    page.go_back()
    expect(page.locator("tbody tr")).to_have_count(10)
    assert [page.input_value(name) for name in ("#search", "#suite", "#outcome")] == [
        "challenge:c02",
        "analysis",
        "failure",
    ]


def test_search_takes_tags_words_and_node_ids(visit):
    page = visit("replay")
    for query, names in (
        ("library:Pandas KeyError", ["pandas-000"]),
        ("KeyError", ["pandas-000", "numpy-007"]),
        ("KeyError library:Pandas", ["pandas-000"]),
        ("dsbench/ds1000::test_task[pandas-001]", ["pandas-001"]),
        ("library:Pan", []),
        ("ds1000/pandas-001", ["pandas-001"]),
        ("test_task[numpy-007]", ["numpy-007"]),
        ("status:wrong_answer library:Numpy", ["numpy-008"]),
        ("outcome:failure exception:ZeroDivisionError", ["pandas-001"]),
        ('"division by zero"', ["pandas-001"]),
    ):
        page.fill("#search", query)
        expect(page.locator("td.name")).to_have_text(names)


def test_filters_that_match_nothing_can_be_cleared_and_a_bar_turns_off(visit):
    page = visit("quiz")
    bar, count = page.locator("button.row[data-status=agent_error]"), page.locator("#count")
    bar.click()
    expect(count).to_have_text("5 of 120")
    bar.click()
    expect(count).to_have_text("120 of 120")
    bar.click()
    page.select_option("#outcome", "pass")
    page.fill("#search", "c01")
    expect(page.locator("#tasks")).to_contain_text("No task matches")
    page.get_by_role("button", name="Clear filters").click()
    expect(count).to_have_text("120 of 120")
    assert [page.input_value(name) for name in ("#search", "#suite", "#outcome", "#status")] == [""] * 4


def test_a_wrong_answer_shows_the_question_first_the_gold_answer_and_no_false_notice(visit):
    page = visit("quiz", "c01-q02")
    assert page.locator("dialog pre").first.inner_text() == "What is twice 102?"
    assert page.inner_text(".gold") == "Gold answer: 204"
    assert page.get_by_alt_text("chart.png").evaluate("image => image.decode().then(() => image.naturalWidth)") == 1
    assert "cut" not in page.inner_text("dialog")
    page = visit("quiz", "c03-q03")
    assert page.locator("dialog pre").first.inner_text() == "What is twice 111?"
    assert page.locator(".cut").count() == visit.is_report, "the viewer has room for the whole prompt"


def test_a_phone_shows_status_and_reward_and_cuts_no_label(visit):
    page = visit("quiz")
    page.set_viewport_size(PHONE)
    assert hidden_or_cut(page) == []
    row = page.locator("tbody tr").nth(1)
    row.scroll_into_view_if_needed()
    for cell in ("td.status", "td.reward"):
        expect(row.locator(cell)).to_be_in_viewport(ratio=1)
    assert page.locator("[title], svg title").count() == 0
    row.click()
    expect(page.locator("dialog")).to_be_visible()
    assert hidden_or_cut(page, "dialog") == []


def test_the_keyboard_follows_a_bar_and_show_more_to_the_rows(visit):
    page = visit("quiz")
    links = page.locator("tbody a")
    expect(links).to_have_count(100)
    page.press("#more", "Enter")
    expect(links.nth(100)).to_be_focused()
    expect(page.locator("#more")).to_have_count(0)
    page.press("button.row[data-search='challenge:c02']", "Enter")
    expect(page.get_by_role("link", name="c02-q01", exact=True)).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.locator("dialog h2")).to_contain_text("[c02-q01]")


def test_the_panel_outlasts_a_drag_past_its_edge_and_a_double_click(visit):
    page = visit("quiz")
    page.locator("td.name").first.dblclick(delay=100)
    expect(page.locator("dialog")).to_be_visible()
    box = page.locator("dialog pre").first.bounding_box()
    page.mouse.move(box["x"] + 100, box["y"] + 18)
    page.mouse.down()
    page.mouse.move(20, box["y"] + 18, steps=4)
    page.mouse.up()
    assert page.evaluate("document.querySelector('dialog').open")
    page.mouse.click(20, 300)
    expect(page.locator("dialog")).to_be_hidden()


def test_a_models_turns_show_reasoning_calls_results_and_usage(visit, site):
    page = visit("model", "pandas-000")
    steps = page.locator(
        "dialog .turn, dialog .block:is([data-kind=reasoning], [data-kind=call], [data-kind=result], [data-kind=model]) pre"
    )
    expect(steps).to_have_text(
        [
            "Turn 1100 tokens in (40 cached) · 20 out (5 reasoning) · $1.00 · finish reason: tool_calls",
            "Look before answering.",
            "echo $((6 * 7))",
            "42",
            '{"command":',
            "error: the arguments are not one valid JSON object",
            "Turn 2250 tokens in · 31 out · $2.50 · finish reason: stop",
            "<code>result = df.groupby('branch')['days'].sum()</code>",
        ]
    )
    expect(page.locator("[data-kind=call]")).to_have_count(2)
    expect(page.locator("[data-kind=request]")).to_be_hidden()
    assert page.inner_text("dialog").count("<code>result = df.groupby") == 1
    assert page.locator("[data-kind=model] .string").all_inner_texts() == ["'branch'", "'days'"]
    assert "agent.temperature\n0.25" in page.inner_text("main")
    assert KEY not in (site[0] / "model/run.json").read_text() + page.content()
