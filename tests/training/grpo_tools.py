"""Trains a tiny random model that calls tools. Each of its tokens is a whole call. ``grpo.py`` imports this."""

import json
import math
import os
from unittest import mock

import torch
from datasets import Dataset
from tokenizers import Tokenizer, decoders, models
from training.kit import BROKEN, RIGHT
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast
from transformers.utils import get_json_schema
from trl import GRPOConfig, GRPOTrainer
from trl.chat_template_utils import qwen2_5_chat_template
from trl.experimental.openreward import OpenRewardSpec

from pytest_dsbench import Outage, ToolEnvironments, openreward_rewards


def call(name, **arguments):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"


END, START, REPLY = "<|im_end|>", "<|im_start|>assistant\n", "I give up."
WORDS = [END, START, REPLY, call("bash", command="echo $((6 * 7))"), call("submit", code=RIGHT)]


def train(steps, **keywords):
    """Gives each rollout's tool outputs and reward, and whether the weights moved."""
    words = Tokenizer(models.WordLevel({word: number for number, word in enumerate(WORDS)}, REPLY))
    words.decoder = decoders.Fuse()
    words.add_tokens([START])
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=words, eos_token=END, pad_token=END, chat_template=qwen2_5_chat_template
    )
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=len(WORDS), eos_token_id=0, pad_token_id=0, **sizes))
    weights, rollouts = [weight.clone() for weight in model.parameters()], []

    class Watched(GRPOTrainer):
        def _calculate_rewards(self, inputs, prompts, completions, *more):
            rewards = super()._calculate_rewards(inputs, prompts, completions, *more)
            for messages, (*_, reward) in zip(completions, rewards.tolist(), strict=True):
                outputs = [message["content"] for message in messages if message["role"] == "tool"]
                rollouts.append({"outputs": outputs, "reward": None if math.isnan(reward) else reward})
            return rewards

    config = GRPOConfig(
        max_steps=steps,
        num_generations=8,
        per_device_train_batch_size=8,
        max_completion_length=200,
        max_tool_calling_iterations=2,
        generation_kwargs={"suppress_tokens": [WORDS.index(START)], "max_new_tokens": 2},
        learning_rate=0.01,
        save_strategy="no",
        use_cpu=True,
        bf16=False,
    )
    Watched(model, args=config, processing_class=tokenizer, **keywords).train()
    return {"rollouts": rollouts, "weights moved": not all(map(torch.equal, weights, model.parameters()))}


def brevity(completions, **columns):
    return [1 / len(messages) for messages in completions]


def outage_of(**keywords):
    try:
        train(1, **keywords)
    except Outage as outage:
        return str(outage)
    return ""


def with_tools(bench, url):
    environments = ToolEnvironments(bench, "ds1000")
    found = {"schema": get_json_schema(environments().submit)["function"]}
    for name, task, steps in (("tools", "pandas-000", 2), ("tools in an outage", BROKEN, 1)):
        rows = Dataset.from_list(environments.rows([task]))
        found[name] = train(steps, train_dataset=rows, environment_factory=environments)
    beside = [outage_of(train_dataset=rows, environment_factory=environments, reward_funcs=brevity)]

    spec = OpenRewardSpec(url, env_name="DS1000", split="test", num_tasks=1, api_key=os.environ["DSBENCH_TOKEN"])
    factory = spec.environment_factory
    found["spec"] = train(
        2, train_dataset=spec.train_dataset, environment_factory=factory, reward_funcs=openreward_rewards
    )

    with mock.patch.object(type(factory()), "_call_ors_tool", return_value="error: no connection"):
        both = [brevity, openreward_rewards]
        beside.append(outage_of(train_dataset=spec.train_dataset, environment_factory=factory, reward_funcs=both))
    found["outages beside another reward"] = beside

    _, clumsy, late, ended, unheard = batch = [factory() for _ in range(5)]
    for environment in batch:
        environment.reset(task_index=0)
    for argument in (None, float("nan"), "\ud83d", {"\ud83d": 1}, json.loads("[" * 300 + "]" * 300)):
        clumsy.bash(command=argument)
    for _ in range(21):
        late.submit(code=None)
    ended._session_cm.__exit__(None, None, None)  # As when the server has restarted.
    with mock.patch.object(unheard._session, "call_tool", side_effect=ConnectionError):
        unheard.submit(code=RIGHT)
    names = "silent", "clumsy", "late", "ended", "unheard"
    found["spec's endings"] = dict(zip(names, openreward_rewards(batch), strict=True))
    return found
