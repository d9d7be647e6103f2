"""Tunes an encoder on Banking77 with transformers, under the settings of the manual's recipe."""

import argparse
import csv
import math
import random
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import transformers

from .torch_training import PEAK_RATE, learning_rate

EPOCHS, BATCH, RATE = 2, 64, 3e-4
Records = Sequence[dict[str, str]]


def read(path: Path) -> list[dict[str, str]]:
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def batches(records: Records) -> list[Records]:
    return [records[first : first + BATCH] for first in range(0, len(records), BATCH)]


def accuracy_after_tuning(folder: Path, data: Records, held_out: Records, seed: int) -> float:
    torch.manual_seed(seed)
    classes = sorted({record["category"] for record in data})
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        folder, num_labels=len(classes)
    )
    groups = [
        {"params": [p for p in model.parameters() if p.dim() == rank], "weight_decay": decay}
        for rank, decay in ((1, 0.0), (2, 0.1))
    ]
    optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.99), fused=True)

    def run(records: Records) -> tuple[Any, torch.Tensor]:
        texts = tokenizer([r["text"] for r in records], padding=True, return_tensors="pt")
        labels = torch.tensor([classes.index(r["category"]) for r in records])
        with torch.autocast("cpu", torch.bfloat16):
            return model(**texts, labels=labels), labels

    shuffler, steps = random.Random(seed), EPOCHS * math.ceil(len(data) / BATCH)
    order = (batch for _ in range(EPOCHS) for batch in batches(shuffler.sample(data, len(data))))
    model.train()
    for step, batch in enumerate(order, 1):
        for group in optimizer.param_groups:
            group["lr"] = RATE / PEAK_RATE * learning_rate(step, steps)
        run(batch)[0].loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
        optimizer.step()
        optimizer.zero_grad()

    model.eval()
    with torch.no_grad():
        results = map(run, batches(held_out))
        right = sum(int((out.logits.argmax(-1) == labels).sum()) for out, labels in results)
    return right / len(held_out)


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.peers.torch_classifier", description=__doc__)
    for name in ("model", "train", "test"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    start = time.monotonic()
    accuracy = accuracy_after_tuning(given.model, read(given.train), read(given.test), given.seed)
    print(f"accuracy {accuracy:.4f} after {time.monotonic() - start:.0f} s")


if __name__ == "__main__":
    main()
