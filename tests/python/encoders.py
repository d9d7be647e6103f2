"""Small random and published encoders, and texts for them."""

import json

import torch
from published import link_files
from reference import randomize, relative_errors, write_examples
from transformers import BertConfig, BertModel

BERT = "google-bert/bert-base-uncased"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
TOKENIZER_FILES = ["tokenizer.json", "tokenizer_config.json"]
EMBEDDER_FILES = ["modules.json", "1_Pooling/config.json", "sentence_bert_config.json"]
LETTERS = "abcdefghijklmnopqrstuvwxyz"
WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", ".", ",", "the", "##ing", "road"]
WORDS += [*LETTERS, *(f"##{letter}" for letter in LETTERS)]
PAIRS = [
    ("The road is closed.", "Nobody may drive along the road"),
    ("Sheep are crossing, slowly.", "A flock blocks both lanes near the café"),
    ("Rain", "Heavy showers are falling all over the county, " * 4),
    ("Roadworks until Friday", "Digging goes on this week."),
    ("A tree fell", "Timber lies across the way!"),
]


def download_encoder(name, folder):
    files = ["config.json", "model.safetensors", *TOKENIZER_FILES]
    (folder / "1_Pooling").mkdir(parents=True)
    return link_files(name, files + (EMBEDDER_FILES if name == MINILM else []), folder)


def make_encoder(folder, kind=BertModel, **changes):
    """Its tokenizer is vocab.txt alone, and its positions end before the longest text does."""
    sizes = {"hidden_size": 42, "intermediate_size": 75, "num_attention_heads": 6}
    config = BertConfig(
        vocab_size=len(WORDS), num_hidden_layers=3, max_position_embeddings=139, **sizes, **changes
    )
    model = kind(config)
    randomize(model.named_parameters())
    model.save_pretrained(folder)
    (folder / "vocab.txt").write_text("\n".join(WORDS) + "\n")
    return folder


def write_pairs(path):
    return write_examples(path, [{"anchor": a, "positive": b} for a, b in PAIRS])


def write_labelled(path):
    return write_examples(path, [{"text": b, "label": i % 3} for i, (_, b) in enumerate(PAIRS)])


def read_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def assert_same_gradients(ours, loss, model, tolerance=1e-4):
    loss.backward()
    expected = {}
    for name, parameter in model.named_parameters():
        if parameter.requires_grad:
            name = name.replace(".modules_to_save", "").replace(".default", "")
            expected[name] = parameter.grad
    assert ours[1].keys() == expected.keys()
    # A softmax is blind to the keys' bias, and embeddings do not pass through the pooler.
    for name in [n for n, g in expected.items() if g is None or n.endswith("key.bias")]:
        allowed = 0 if expected.pop(name) is None else ours[1][name.replace("key", "query")].norm()
        assert torch.norm(ours[1].pop(name)) <= tolerance * allowed, name
    errors = relative_errors(ours, (loss.item(), expected))
    print(f"worst error {max(errors.values()):.1e}")
    assert max(errors.values()) <= tolerance, errors
