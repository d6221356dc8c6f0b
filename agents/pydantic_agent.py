"""Pydantic AI as the agent: ``pytest --agent=pydantic_agent --dsbench-model=MODEL --dsbench-concurrency=auto``.

It needs ``pip install 'pydantic-ai-slim[openai]'``, and a model at an OpenAI-compatible server.
"""

from functools import partial

from openai import AsyncOpenAI
from pydantic_ai import Agent, Tool, UsageLimits
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from pytest_dsbench import Episode


async def agent(episode: Episode) -> str | None:
    tools = [
        Tool.from_schema(partial(episode.acall, tool.name), tool.name, tool.description, dict(tool.parameters))
        for tool in episode.tools
    ]
    async with AsyncOpenAI(base_url=episode.model.base_url, api_key=episode.model.api_key) as client:
        model = OpenAIChatModel(episode.model.name, provider=OpenAIProvider(openai_client=client))
        solver = Agent(model, instructions=episode.instructions, tools=tools)
        # The episode keeps the limits, and ends when the final tool is called.
        async with solver.iter(episode.prompt, usage_limits=UsageLimits(request_limit=None)) as run:
            async for _ in run:
                if episode.finished:
                    return None
    return run.result.output
