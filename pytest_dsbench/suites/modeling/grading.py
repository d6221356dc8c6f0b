"""Turns a submission's score into a verdict, and verdicts into figures."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from pytest_dsbench.extend import Metric, Result, Scalar, Status, Submission, Verdict, split_reply
from pytest_dsbench.suites.modeling.competitions import Competition

if TYPE_CHECKING:
    from pytest_dsbench.suites.modeling.scoring import Answers

MAX_SUBMISSION_BYTES = 256 << 20


def grade(competition: Competition, answers: "Answers", submission: Submission) -> Verdict:
    from pytest_dsbench.suites.modeling.sheet import Malformed

    details: dict[str, Scalar] = {
        "metric": competition.metric,
        "baseline": competition.baseline,
        "best": competition.best,
    }
    content = submission.content
    try:
        if len(content) > MAX_SUBMISSION_BYTES:
            raise Malformed(f"is larger than the limit of {MAX_SUBMISSION_BYTES >> 20} MB")
        score = answers.score(content if isinstance(content, bytes) else _table_in(content))
    except Malformed as problem:
        subject = "no file was handed in with the answer tool, and the reply" if submission.is_reply else ""
        return Verdict(Status.INVALID, f"{subject or 'the submission'} {problem}", details=details)
    reward = competition.reward(score)
    relation = f"closes {reward:.1%} of the gap from" if reward else "does not beat"
    goal = f" to the best score {competition.best:.6g}" if reward else ""
    message = f"{competition.metric} {score:.6g} {relation} the baseline {competition.baseline:.6g}{goal}"
    status = Status.PASSED if reward else Status.WRONG_ANSWER
    return Verdict(status, message, reward, {"raw_score": score, **details})


def figures(results: Sequence[Result]) -> Sequence[Metric]:
    if not results:
        return ()
    gap = 100 * sum(result.reward or 0.0 for result in results) / len(results)
    valid = sum("raw_score" in result.details for result in results)
    share = valid / len(results)
    return (
        Metric("rpg", "Relative Performance Gap (RPG)", gap, f"{gap:.2f}"),
        Metric("valid_share", "valid submissions", share, f"{valid} of {len(results)} ({share:.2%})"),
    )


def _table_in(text: str) -> bytes:
    """A reply is the table itself, or has it in its last code fence."""
    text = split_reply(text).answer
    pieces = re.split(r"^```.*\n?", text, flags=re.MULTILINE)
    return (pieces[1::2] or [text])[-1].encode(errors="replace")
