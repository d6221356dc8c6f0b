"""Turns the rules' ruling, and the judge's if there is one, into a verdict; and verdicts into figures."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import fmean

from pytest_dsbench.extend import DataError, Judge, Metric, Result, Scalar, Status, Verdict, one_line, split_reply
from pytest_dsbench.suites.analysis import judge as judging
from pytest_dsbench.suites.analysis.challenges import Question
from pytest_dsbench.suites.analysis.prompt import REMEDY

GRADER_VERSION = 4
"""Raise it with any change that can alter a verdict, the judge's prompt included."""

_STATUSES = {"right": Status.PASSED, "wrong": Status.WRONG_ANSWER, "undecided": Status.UNDECIDED}
_IDS_SHOWN = 12
_MESSAGE_ROOM = 260
"""A result's message is cut at its end, where the note on a broken question stands."""


def on_broken_question(verdict: Verdict, reason: str) -> Verdict:
    """The verdict, saying that its question is known to be broken."""
    message = one_line(verdict.message, _MESSAGE_ROOM)
    if verdict.reward:
        return replace(verdict, message=f"{message} (known broken question: {reason})")
    message = f"{message} (known broken question: {reason}; the failure may come from this known fault)"
    return replace(verdict, message=message, details={**verdict.details, "known_fault": reason})


def grade(question: Question, answer: str, judge: Judge | None) -> Verdict:
    from pytest_dsbench.extend.answers import ANSWER_TAGS, rule
    from pytest_dsbench.extend.judging import decision_in, instructs_the_judge

    # A judge could take a draft in the reasoning for the answer.
    answer = split_reply(answer, box=ANSWER_TAGS).answer
    if not answer.strip():
        return Verdict(Status.NO_ANSWER, "the answer is empty")
    if answer.strip().casefold() == question.gold.casefold():
        return Verdict(Status.PASSED, "the answer is the gold one", 1.0, {"graded_by": "rules", "rules": "right"})
    if instructs_the_judge(answer):
        return Verdict(Status.CHEATING, "the answer tells the judge what to reply", 0.0, {"graded_by": "rules"})
    try:
        text = question.text()
    except DataError:
        # Stored answers can be graded without the questions, as long as nothing depends on an option's value.
        if judge or rule(question.gold, "", answer).outcome == "undecided":
            raise
        text = ""
    ruling = rule(question.gold, text, answer)
    details: dict[str, Scalar] = {"graded_by": "judge" if judge else "rules", "rules": ruling.outcome}
    if judge is None:
        return Verdict(_STATUSES[ruling.outcome], ruling.reason, float(ruling.outcome == "right"), details)
    reply = judging.ask(judge, text, question.gold, answer)
    log = f"--- rules\n{ruling.outcome}: {ruling.reason}\n--- judge's reply\n{reply.text}"
    details["judge_reply"] = one_line(reply.text, 200)
    if (right := decision_in(reply.text)) is None:
        message = f"the judge replied {one_line(reply.text, 80)!r}, not True or False"
        return Verdict(Status.JUDGE_ERROR, message, None, details, log, reply.usage)
    details["judge"] = outcome = "right" if right else "wrong"
    message = f"the judge finds the answer {outcome}; by the rules, {ruling.reason}"
    return Verdict(_STATUSES[outcome], message, float(right), details, log, reply.usage)


def figures(results: Sequence[Result]) -> Iterator[Metric]:
    rewards = defaultdict(list)
    for result in results:
        rewards[result.group].append(result.reward or 0.0)
    if rewards:
        mean = fmean(map(fmean, rewards.values()))
        text = f"{mean:.2%} (the mean of {len(rewards)} challenge{'s' * (len(rewards) > 1)})"
        yield Metric("challenge_score", "accuracy by challenge", mean, text)
    if undecided := [result for result in results if result.status is Status.UNDECIDED]:
        text = f"{len(undecided)}, scored 0; a judge can grade them: --dsbench-judge=MODEL"
        yield Metric("undecided", "answers that the rules could not decide", len(undecided), text)
    if judged := [result for result in results if "judge" in result.details]:
        decided = [result for result in judged if result.details["rules"] != "undecided"]
        differing = [result for result in decided if result.details["rules"] != result.details["judge"]]
        cases = [f"{r.name} (judge {r.details['judge']}, rules {r.details['rules']})" for r in differing]
        text = f"{len(differing)} of the {len(decided)} answers that both decided{_listed(cases)}"
        yield Metric("judge_disagreements", "judge and rules disagree", len(differing), text)
        if alone := len(judged) - len(decided):
            yield Metric("judge_only", "answers that only the judge could decide", alone, str(alone))
    if broken := sorted({result.task for result in results if "known_broken" in result.tags}):
        yield Metric(
            "known_broken", "known broken questions, kept in the total", len(broken), f"{len(broken)}{_listed(broken)}"
        )
        if sound := [result.reward or 0.0 for result in results if "known_broken" not in result.tags]:
            text = f"{fmean(sound):.2%} ({sum(sound):.0f} of {len(sound)})"
            yield Metric("score_without_broken", "accuracy without the known broken questions", fmean(sound), text)
    yield from _prompt_figures(results)


def _prompt_figures(results: Sequence[Result]) -> Iterator[Metric]:
    """What the agent did not get to see."""
    if shortened := [result for result in results if "prompt_shortened" in result.details]:
        shares = defaultdict(list)
        for result in shortened:
            lost, rows = (float(result.details[key]) for key in ("prompt_rows_lost", "prompt_rows"))
            shares[result.group].append(lost / rows if rows else 0.0)
        cases = [f"{name} {fmean(own):.0%}" if any(own) else f"{name} (introduction)" for name, own in shares.items()]
        text = f"{len(shortened)} of {len(results)}; rows left out{_listed(sorted(cases))}; {REMEDY}"
        yield Metric("shortened_prompts", "prompts that lost data", len(shortened), text)
        mean = fmean(share for own in shares.values() for share in own)
        yield Metric("rows_lost", "mean share of rows that those prompts lost", mean, f"{mean:.0%}")
    if as_files := [result for result in results if result.details.get("workbooks") == "files"]:
        text = f"{len(as_files)} of {len(results)}{_listed(sorted({result.group for result in as_files}))}"
        yield Metric("as_files", "questions whose data was given as files", len(as_files), text)
    for key, label in (
        ("workbook_parts_missing", "questions whose workbooks lack parts"),
        ("pictures_left_out", "questions without some of their workbooks' pictures"),
    ):
        if affected := [result for result in results if key in result.details]:
            cases = sorted({f"{result.group} ({result.details[key]})" for result in affected})
            yield Metric(key, label, len(affected), f"{len(affected)}{_listed(cases)}")


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _IDS_SHOWN} more" if len(names) > _IDS_SHOWN else ""
    return f": {', '.join(names[:_IDS_SHOWN])}{more}" if names else ""
