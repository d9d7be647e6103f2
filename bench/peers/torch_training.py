"""A LoRA fine-tune with PEFT in bf16, under the default settings of `contraflow train`."""

import math
import random
from collections.abc import Sequence
from pathlib import Path

import peft
import torch
import transformers

Examples = Sequence[Sequence[int]]
PEAK_RATE = 1e-3


def learning_rate(step: int, steps: int) -> float:
    """For steps from 1 on: a warm-up over a twentieth of the run, then a cosine down to a tenth."""
    warmup = steps // 20
    if step <= warmup:
        return PEAK_RATE * step / warmup
    return PEAK_RATE * (0.55 + 0.45 * math.cos(math.pi * (step - warmup) / (steps - warmup)))


def lora_curve(folder: Path, data: Examples, held_out: Examples, interval: int) -> dict[int, float]:
    """Takes a step on each example, and returns the validation loss after every `interval`."""
    torch.manual_seed(0)
    base = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.bfloat16)
    model = peft.get_peft_model(base, peft.LoraConfig(r=8, target_modules="all-linear"))
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(trained, betas=(0.9, 0.99), weight_decay=0.1, fused=True)

    def loss_of(examples: Examples) -> torch.Tensor:
        tokens = torch.tensor(examples)
        with torch.autocast("cpu", torch.bfloat16):
            return model(input_ids=tokens, labels=tokens, use_cache=False).loss

    curve = {}
    for step, example in enumerate(random.Random(0).sample(data, len(data)), 1):
        optimizer.param_groups[0]["lr"] = learning_rate(step, len(data))
        loss_of([example]).backward()
        torch.nn.utils.clip_grad_norm_(trained, 1.0)
        optimizer.step()
        optimizer.zero_grad()
        if step % interval == 0:
            with torch.no_grad():
                curve[step] = loss_of(held_out).item()
    return curve
