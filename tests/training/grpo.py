"""Trains a tiny random model with TRL. Each of its tokens is a whole answer, so a few steps can teach it the right one."""

import json
import math
import sys
from pathlib import Path

import torch
from datasets import Dataset
from tokenizers import Tokenizer, models
from training.grpo_tools import with_tools
from training.kit import BROKEN, RIGHT
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast
from trl import GRPOConfig, GRPOTrainer

from pytest_dsbench import Bench, Outage, RewardFunction
from pytest_dsbench.engine import rewards

rewards._PAUSES = (0, 0)
WORDS = ["<end>", "result = df", RIGHT]
tokenizer = PreTrainedTokenizerFast(
    tokenizer_object=Tokenizer(models.WordLevel({word: number for number, word in enumerate(WORDS)}, WORDS[1])),
    eos_token=WORDS[0],
    pad_token=WORDS[0],
    chat_template="{% for message in messages %}{{ message.content }}{% endfor %}",
)
torch.manual_seed(0)
sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
model = LlamaForCausalLM(LlamaConfig(vocab_size=len(WORDS), bos_token_id=0, eos_token_id=0, pad_token_id=0, **sizes))


def chance():
    return model(torch.tensor([[1]])).logits[0, -1].softmax(0)[WORDS.index(RIGHT)].item()


def train(reward, rows, steps):
    """Gives each step's metrics."""
    config = GRPOConfig(
        max_steps=steps,
        num_generations=8,
        per_device_train_batch_size=8,
        max_completion_length=1,
        learning_rate=0.03,
        logging_steps=1,
        save_strategy="no",
        use_cpu=True,
        bf16=False,
    )
    trainer = GRPOTrainer(model, reward, config, Dataset.from_list(rows), processing_class=tokenizer)
    trainer.train()
    return trainer.state.log_history[:steps]


def number(value):
    return None if value is None or math.isnan(value) else value


with Bench(data=sys.argv[1], graders=1) as bench:
    reward = RewardFunction(bench)
    (row,) = reward.prompts(["pandas-000"])
    found = {"chance before": chance()}

    weights, broken = [weight.clone() for weight in model.parameters()], [{**row, "task": BROKEN}]
    try:
        train(reward, broken, 1)
    except Outage as outage:
        found["raised"] = str(outage)
    steps = train(RewardFunction(bench, on_outage="skip"), broken, 2)
    found["skipped steps"] = [{"outages": s["dsbench/outages"], "mean reward": number(s.get("reward"))} for s in steps]
    found["weights moved"] = not all(map(torch.equal, weights, model.parameters()))

    found["mean rewards"] = [step["rewards/dsbench/mean"] for step in train(reward, [row], 6)]
    found["chance after"] = chance()
    found |= with_tools(bench, sys.argv[2])
Path("found.json").write_text(json.dumps(found))
