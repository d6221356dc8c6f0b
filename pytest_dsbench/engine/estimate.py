"""A rough idea of what a run will cost, before any of it is spent."""

from collections.abc import Sequence
from contextlib import closing, suppress
from statistics import mean

from pytest_dsbench.core.errors import Outage
from pytest_dsbench.core.records import Task, Usage
from pytest_dsbench.engine.sweep import Member

_SAMPLES = 3
_CHARACTERS_A_TOKEN = 3
_REPLY_TOKENS = 1000
_RESULT_TOKENS = 500
_PROGRAM_TOKENS = 10_000
"""A coding CLI's own prompt and tools."""
_SHARE_OF_TURNS = 0.2


def estimate(work: Sequence[tuple[Member, Sequence[Task]]]) -> str | None:
    """A line for the header, if a model has prices. Each agent's tasks have one entry for each episode."""
    models = [member.agent.model for member, _ in work if member.agent.model]
    sources = [model.tariff.source for model in models if model.tariff.is_known]
    total = sum(_cost(member, tasks) for member, tasks in work)
    if not total:
        return None
    amount = f"{total:,.2f}" if total >= 0.01 else f"{total:.1g}"
    line = f"estimate: roughly ${amount} at {' and '.join(dict.fromkeys(sources))}"
    if len(sources) < len(models):
        line += f", without the {len(models) - len(sources)} of {len(models)} models that have no prices"
    return line if work[0][0].engine.settings.max_cost else f"{line}; --dsbench-max-cost sets a cap"


def _cost(member: Member, tasks: Sequence[Task]) -> float:
    engine, agent = member.engine, member.agent
    if not (model := agent.model) or not model.tariff.is_known:
        return 0.0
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
    return total
