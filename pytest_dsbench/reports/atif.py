"""Exports a run's transcripts in the Agent Trajectory Interchange Format (ATIF), which Harbor reads."""

import json
import math
import re
from collections import deque
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from pytest_dsbench.core.errors import DataError
from pytest_dsbench.core.records import Result, Submission
from pytest_dsbench.store.folder import Key, StoredRun, read_attempt, read_episode, read_run, task_folder
from pytest_dsbench.util.files import write_whole

SCHEMA_VERSION = "ATIF-v1.7"
_DEEPEST_ARGUMENT = 20
_SURROGATE = re.compile("[\ud800-\udfff]")

Json = dict[str, Any]


def export_trajectories(run_folder: Path, target: Path) -> int:
    """Write ``<target>/<suite>/<item>.json`` for each episode of the run, and count them."""
    run = read_run(run_folder)
    results = {(result.suite, result.name): result for result in run.results}
    target.mkdir(parents=True, exist_ok=True)
    count, damaged = 0, []
    for key in run.info.items:
        if not (source := task_folder(run_folder, key) / "episode.json").exists():
            continue
        try:
            text = json.dumps(_trajectory(run, key, results.get(key)), indent=1, ensure_ascii=False, allow_nan=False)
        except (ValueError, TypeError, LookupError, AttributeError):
            damaged.append(source)
            continue
        (target / key[0]).mkdir(exist_ok=True)
        write_whole(target / key[0] / f"{key[1]}.json", _SURROGATE.sub("\ufffd", text).encode())
        count += 1
    if damaged:
        raise DataError(
            f"{count} trajectories are written, but {len(damaged)} episodes are damaged, first {damaged[0]}"
        )
    return count


def _trajectory(run: StoredRun, key: Key, result: Result | None) -> Json:
    if (episode := read_episode(run.folder, key)) is None:
        raise ValueError("episode.json is not a JSON object")
    steps, events = _steps(episode["transcript"])
    if episode["submission"] and not any(step["source"] == "agent" for step in steps):
        attempt = read_attempt(run.folder, key)
        steps.append({"source": "agent", "message": _stored_answer(attempt.submission if attempt else None)})
    steps = steps or [{"source": "system", "message": "The episode ended before the agent was prompted."}]
    model = next((step["model_name"] for step in steps if step.get("model_name")), None)
    totals = {f"total_{name}": value for name, value in _metrics(episode["usage"]).items() if name != "extra"}
    outcome = {"status": result.status, "reward": result.reward, "tags": result.tags} if result else {}
    run_id = f"{run.info.agent} {run.info.started}"
    return {
        "schema_version": SCHEMA_VERSION,
        "session_id": run_id,
        "trajectory_id": f"{run_id} {'/'.join(key)}",
        "agent": _present(name=run.info.agent, version=run.info.version, model_name=model),
        "steps": [{"step_id": number, **step} for number, step in enumerate(steps, 1)],
        "final_metrics": {**totals, "total_steps": len(steps)},
        "extra": {"suite": key[0], "item": key[1], **outcome, "events": events},
    }


def _steps(transcript: Iterable[Mapping[str, Any]]) -> tuple[list[Json], list[Mapping[str, Any]]]:
    """The conversation, and the events that were no part of it."""
    steps: list[Json] = []
    others = []
    unanswered: deque[tuple[Json, str]] = deque()
    for event in transcript:
        kind, text, extra = event["kind"], event.get("text") or "", {"seconds": event["time"]}
        if kind in ("system", "prompt", "user"):
            extra |= _present(images=event.get("images") or None)
            steps.append({"source": "system" if kind == "system" else "user", "message": text, "extra": extra})
        elif kind == "model":
            steps.append(_model_step(event, len(steps) + 1))
            unanswered = deque((steps[-1], call["tool_call_id"]) for call in steps[-1].get("tool_calls", ()))
        elif kind == "tool_call":
            # A model's calls are in its own step already.
            if not unanswered:
                call = _tool_call(f"call_{len(steps) + 1}_1", event["name"], event["arguments"])
                steps.append({"source": "agent", "message": "", "tool_calls": [call], "extra": extra})
                unanswered.append((steps[-1], call["tool_call_id"]))
        elif kind == "tool_result":
            step, call_id = unanswered.popleft()
            results = step.setdefault("observation", {"results": []})["results"]
            results.append({"source_call_id": call_id, "content": text})
            if event.get("images"):
                step["extra"].setdefault("images", []).extend(event["images"])
        elif kind == "reply":
            # The chat agent submits its model's last message as the reply.
            if not (steps and steps[-1]["source"] == "agent" and steps[-1]["message"] == text):
                steps.append({"source": "agent", "message": text, "extra": extra})
        else:
            others.append(event)
    return steps, others


def _model_step(event: Mapping[str, Any], number: int) -> Json:
    given = [call["id"] for call in event["tool_calls"]]
    # Some servers send no ids, or the same one for every call.
    ids = (
        given if all(given) and len(set(given)) == len(given) else [f"call_{number}_{n + 1}" for n in range(len(given))]
    )
    calls = [_tool_call(id, call["name"], call["arguments"]) for id, call in zip(ids, event["tool_calls"], strict=True)]
    return _present(
        source="agent",
        model_name=event["model"],
        message=event["text"] or "",
        reasoning_content=event["reasoning"] or None,
        tool_calls=calls or None,
        metrics=_metrics(event["usage"]) or None,
        llm_call_count=1,
        extra=_present(seconds=event["time"], finish_reason=event["finish_reason"]),
    )


def _tool_call(call_id: str, name: object, given: str | Json) -> Json:
    """ATIF's arguments must be an object, so anything else is kept beside an empty one, as it was written."""
    try:
        arguments = json.loads(given.strip() or "{}", strict=False) if isinstance(given, str) else given
    except (ValueError, RecursionError):
        arguments = None
    call = {"tool_call_id": call_id, "function_name": str(name)}
    if isinstance(arguments, dict) and _is_portable(arguments, _DEEPEST_ARGUMENT):
        return {**call, "arguments": arguments}
    return {**call, "arguments": {}, "extra": {"raw_arguments": given if isinstance(given, str) else json.dumps(given)}}


def _is_portable(value: object, depth: int) -> bool:
    """Python's JSON parser takes infinities, and nesting, that other readers refuse."""
    if isinstance(value, dict | list):
        members = value.values() if isinstance(value, dict) else value
        return depth > 0 and all(_is_portable(member, depth - 1) for member in members)
    return not isinstance(value, float) or math.isfinite(value)


def _metrics(usage: Mapping[str, Any] | None) -> Json:
    usage = usage or {}
    return _present(
        prompt_tokens=usage.get("input_tokens"),
        cached_tokens=usage.get("cached_tokens"),
        completion_tokens=usage.get("output_tokens"),
        cost_usd=usage.get("cost"),
        extra=_present(reasoning_tokens=usage.get("reasoning_tokens")) or None,
    )


def _stored_answer(submission: Submission | None) -> str:
    if submission is None:
        raise ValueError("the submission is missing")
    content = submission.content
    return content if isinstance(content, str) else f"[a file of {len(content):,} bytes]"


def _present(**members: object) -> Json:
    """What is unknown is left out, never zero."""
    return {name: value for name, value in members.items() if value is not None}
