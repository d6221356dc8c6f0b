"""OpenAI's Agents SDK as the agent: ``pytest --agent=openai_agent --dsbench-model=MODEL --dsbench-concurrency=auto``.

It needs ``pip install openai-agents``, and a model at an OpenAI-compatible server.
"""

import json
from functools import partial

from openai import AsyncOpenAI

from agents import Agent, FunctionTool, OpenAIChatCompletionsModel, RunConfig, Runner, ToolsToFinalOutputResult
from pytest_dsbench import Episode


async def agent(episode: Episode) -> str:
    async def call(name: str, context: object, arguments: str) -> str:
        try:
            return await episode.acall(name, **json.loads(arguments))
        except (ValueError, TypeError):
            return "error: the arguments are not one valid JSON object"

    def is_done(context: object, results: object) -> ToolsToFinalOutputResult:
        return ToolsToFinalOutputResult(episode.finished, "")

    tools = [
        FunctionTool(tool.name, tool.description, dict(tool.parameters), partial(call, tool.name), False)
        for tool in episode.tools
    ]
    async with AsyncOpenAI(base_url=episode.model.base_url, api_key=episode.model.api_key) as client:
        model = OpenAIChatCompletionsModel(episode.model.name, client)
        solver = Agent("solver", instructions=episode.instructions, model=model, tools=tools, tool_use_behavior=is_done)
        # The episode keeps the limits. Traces would be sent to OpenAI.
        run = await Runner.run(solver, episode.prompt, max_turns=10_000, run_config=RunConfig(tracing_disabled=True))
    return run.final_output
