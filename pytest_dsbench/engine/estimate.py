"""A rough idea of what a run will cost, before any of it is spent."""

from collections.abc import Sequence
from contextlib import closing, suppress
from statistics import mean

from pytest_dsbench.agents.loading import LoadedAgent
from pytest_dsbench.core.errors import Outage
from pytest_dsbench.core.records import Task, Usage
from pytest_dsbench.engine.engine import Engine

_SAMPLES = 3
_CHARACTERS_A_TOKEN = 3
_REPLY_TOKENS = 1000
_RESULT_TOKENS = 500
_PROGRAM_TOKENS = 10_000
"""A coding CLI's own prompt and tools."""
_SHARE_OF_TURNS = 0.2


def estimate(engine: Engine, agent: LoadedAgent, tasks: Sequence[Task]) -> str | None:
    """A line for the run's header, if the model has prices. ``tasks`` has one entry for each episode."""
    if not (model := agent.model) or not model.tariff.is_known:
        return None
    is_program, total = agent.declared.needs_sandbox, 0.0
    reply = min(model.config.cap or _REPLY_TOKENS, _REPLY_TOKENS)
    for name, suite in engine.suites.items():
        own, costs = [task for task in tasks if task.suite == name], []
        for task in own[:: max(1, len(own) // _SAMPLES)][:_SAMPLES]:
            with suppress(Outage), closing(engine.sandbox(task)) as sandbox:
                brief = suite.brief(task, sandbox)
                prompt = len(brief.prompt) // _CHARACTERS_A_TOKEN + _PROGRAM_TOKENS * is_program
                prompt = min(prompt, model.config.context_window or prompt)
                uses_tools = is_program or (model.config.mode == "tools" and len(brief.tools) > 1)
                turns = round(_SHARE_OF_TURNS * suite.limits_for(task).turns) if uses_tools else 1
                turns = min(turns, engine.settings.max_turns or turns)
                usages = [Usage(prompt + turn * (reply + _RESULT_TOKENS), 0, reply) for turn in range(turns)]
                costs.append(sum(model.tariff.priced(usage).cost or 0.0 for usage in usages))
        total += len(own) * mean(costs or [0.0])
    if not total:
        return None
    amount = f"{total:,.2f}" if total >= 0.01 else f"{total:.1g}"
    cap = "" if engine.settings.max_cost else "; --dsbench-max-cost sets a cap"
    return f"estimate: roughly ${amount} at {model.tariff.source}{cap}"
