"""A small model with a real tokenizer and a chat template, and conversations to give it."""

import json

from command import TEXT, contraflow, write_lines
from reference import make_model
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import PreTrainedTokenizerFast

VOCABULARY = 400
CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def write_chat_tokenizer(folder, template=CHATML):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=VOCABULARY,
        special_tokens=["<pad>", "<s>", "<|im_start|>", "<|im_end|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator([TEXT.read_text(), "a\n\n" * 999], trainer)
    roles = {"pad_token": "<pad>", "bos_token": "<s>", "eos_token": "<|im_end|>"}
    whole = PreTrainedTokenizerFast(tokenizer_object=tokenizer, chat_template=template, **roles)
    whole.save_pretrained(folder)
    return folder


def make_chat_model(folder, family="llama", seed=0, template=CHATML, **changes):
    make_model(folder, family, seed, **{"vocab_size": VOCABULARY, **changes})
    return write_chat_tokenizer(folder, template)


def read_lines(path):
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]]


def lines_of(command, model, data, *flags):
    """What a command writes for each example. `data` is a path, or records."""
    if isinstance(data, list):
        data = write_lines(model.with_name("records.jsonl"), *data)
    out = model.with_name("lines.jsonl")
    contraflow(command, "--model", model, "--data", data, "--out", out, "--overwrite", *flags)
    return read_lines(out)


def turns(*texts, system=None):
    """The user and the assistant by turns."""
    opening = [{"role": "system", "content": system}] if system else []
    roles = ("user", "assistant")
    return opening + [{"role": roles[i % 2], "content": text} for i, text in enumerate(texts)]


TRIPLES = [
    ("The road is", " closed today.", " clear."),
    ("Delays near the bri", "dge", "ef stop are long"),
    ("Why?", " Fog on the hill.", " Fog in town, and ice."),
]
PREFERENCES = {
    "text": [{"prompt": p, "chosen": c, "rejected": r} for p, c, r in TRIPLES],
    "implicit text": [{"chosen": p + c, "rejected": p + r} for p, c, r in TRIPLES],
    "chat": [
        {"prompt": turns(p), "chosen": turns(p, c)[1:], "rejected": turns(p, r)[1:]}
        for p, c, r in TRIPLES
    ],
    "implicit chat": [{"chosen": turns(p, c), "rejected": turns(p, r)} for p, c, r in TRIPLES],
}
CLASSES = ["crash", "fog", "works"]
LABELLED = [
    {"text": text, "label": label}
    for text, label in [
        ("Fog on the hill.", "fog"),
        ("A lorry hit the bridge<pad><pad>", "crash"),
        ("A", "works"),
        ("Cones near the quarry, for a week", "works"),
        ("Mist", "fog"),
    ]
]


def training_flags(objective, folder):
    """Of a small run that is validated on its own data."""
    records = {"dpo": PREFERENCES["chat"], "classify": LABELLED}.get(objective)
    data = write_lines(
        folder / "data.jsonl", *(records or [{"messages": turns(p, c)} for p, c, _ in TRIPLES])
    )
    flags = ("train", "--model", make_chat_model(folder / "base"), "--objective", objective)
    if objective == "distill":
        flags += ("--teacher", make_chat_model(folder / "teacher", seed=1))
    return (*flags, "--data", data, "--val-data", data, "--batch", 2, "--lr", 3e-3)
