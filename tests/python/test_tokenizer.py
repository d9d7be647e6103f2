"""The tokenizer gives the ids and the text of the `tokenizers` package, for every family,
and follows a folder's other tokenizer files as transformers does.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from encoders import BERT, MINILM, TOKENIZER_FILES
from huggingface_hub import hf_hub_download
from published import LARGE, PUBLISHED, download_tokenizer, link_files
from tokenizers import Tokenizer
from trained_tokenizers import TRAINED, hard_texts
from transformers import AutoTokenizer

ROOT = Path(__file__).parents[2]
NEWEST_TOKENIZERS = Path(sys.prefix) / "newest-tokenizers"  # see .ci/common.sh


def tokenize(folder, vocab_size, texts):
    """What we make of each text, and our warnings."""
    program = Path(os.environ["CONTRAFLOW_BIN"]).with_name("tokenize")
    (folder / "texts.json").write_text(json.dumps(texts))
    command = [program, folder, str(vocab_size), folder / "texts.json"]
    result = subprocess.run(command, capture_output=True, check=False)
    assert result.returncode == 0, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()], result.stderr.decode()


def check_against_package(folder, resaved):
    reference = Tokenizer.from_file(str(folder / "tokenizer.json"))
    reference.no_truncation()
    reference.no_padding()
    texts = hard_texts([token.content for token in reference.get_added_tokens_decoder().values()])
    results, warnings = tokenize(folder, reference.get_vocab_size(), texts)
    assert warnings == ""
    for text, ours in zip(texts, results, strict=True):
        ids = reference.encode(text).ids
        bare_ids = reference.encode(text, add_special_tokens=False).ids
        assert ours == {
            "ids": ids,
            "bare_ids": bare_ids,
            "streamed_ids": bare_ids,
            "text": reference.decode(ids, skip_special_tokens=False),
            "bare_text": reference.decode(ids),
        }, ascii(text[:300])
    if resaved is None:
        return

    if not NEWEST_TOKENIZERS.exists() and "CI" not in os.environ:
        pytest.skip("equal to this tokenizers; `.ci/run install_python` adds the newest")
    command = [sys.executable, Path(__file__).with_name("newest_tokenizers.py"), folder, resaved]
    environment = {**os.environ, "PYTHONPATH": str(NEWEST_TOKENIZERS)}
    newest = json.loads(subprocess.check_output(command, env=environment))
    for text, ours, ids in zip(texts, results, newest, strict=True):
        assert ours["ids"] == ids, ascii(text[:300])
    assert json.loads((resaved / "tokenizer.json").read_text())["version"] == "2.0"
    assert tokenize(resaved, reference.get_vocab_size(), texts) == (results, "")


@pytest.mark.parametrize("family", TRAINED)
def test_trained_tokenizer_matches(family, tmp_path, tmp_path_factory):
    TRAINED[family]().save(str(tmp_path / "tokenizer.json"))
    # tokenizers 1 refuses a prefix space after another pre-tokenizer.
    resaved = None if family == "stripping_tokens" else tmp_path_factory.mktemp("resaved")
    check_against_package(tmp_path, resaved)


@pytest.mark.parametrize("model", PUBLISHED)
def test_published_tokenizer_matches(model, tmp_path, tmp_path_factory):
    check_against_package(download_tokenizer(model, tmp_path), tmp_path_factory.mktemp("resaved"))


@pytest.mark.parametrize(
    "model", [BERT, MINILM, *(pytest.param(name, marks=pytest.mark.slow) for name in LARGE)]
)
def test_further_published_tokenizers_match(model, tmp_path):
    folder = link_files(model, TOKENIZER_FILES, tmp_path)
    check_against_package(folder, None)


def flagged(content, **flags):
    return {"content": content, "special": False, "normalized": False, **flags}


def decoder(first_id, *tokens):
    return {"added_tokens_decoder": dict(enumerate(tokens, first_id))}


NEW = ["<|a|>", "<|b|>", "<|c|>", "<|d|>", "<|e|>", "<|f|>", "<|g|>", "new word"]
CONFIG, MAP, ADDED = "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"

# Each gives the files for the first free id, and a part of the warning that they draw.
SETTINGS = {
    "only_in_decoder": lambda free: (
        {
            CONFIG: decoder(
                free,
                flagged("<|b|>", special=True),
                flagged("<|a|>", lstrip=True, rstrip=True),
                {"content": "new word"},
                flagged("<|c|>"),
            )
            | {"pad_token": "<|c|>"}
        },
        None,
    ),
    "other_flags": lambda _: ({CONFIG: decoder(2, flagged("</s>", rstrip=True))}, None),
    "stated_id_is_not_free": lambda free: (
        {CONFIG: decoder(free + 3, flagged("<|a|>"), flagged("<|b|>"))},
        f'"<|a|>" is listed with the id {free + 3} but takes {free}',
    ),
    "role_in_vocabulary": lambda _: ({CONFIG: {"eos_token": "th", "sep_token": "<s>"}}, None),
    "roles_in_no_vocabulary": lambda free: (
        {
            CONFIG: {
                "additional_special_tokens": ["<|b|>", "<|a|>"],
                "image_token": "<|c|>",
                "pad_token": {"__type": "AddedToken", **flagged("<|d|>", lstrip=True)},
                "unk_token": "<|e|>",
                "mask_token": None,
            }
        },
        f'"<|e|>" is in no vocabulary, and takes the next free id, {free}',
    ),
    "extra_roles": lambda _: (
        {CONFIG: {"extra_special_tokens": {"boi_token": "<|g|>", "eoi_token": "<|f|>"}}},
        '"<|g|>" is in no vocabulary',
    ),
    "older_files": lambda free: (
        {
            CONFIG: {"pad_token": "<|g|>"},
            MAP: {"pad_token": flagged("<|a|>"), "cls_token": "th"},
            ADDED: {"new word": free, "<|a|>": free + 1},
        },
        None,
    ),
    "older_list": lambda _: (
        {CONFIG: {}, MAP: {"additional_special_tokens": ["<|b|>", "<|a|>"]}},
        'special_tokens_map.json: the token "<|b|>" is in no vocabulary',
    ),
    "older_files_beside_a_decoder": lambda free: (
        {CONFIG: decoder(free), MAP: {"pad_token": "<|a|>"}, ADDED: {"<|b|>": free}},
        None,
    ),
    "no_bos": lambda _: ({CONFIG: {"add_bos_token": False}}, '"add_bos_token" is not applied'),
    "eos": lambda _: (
        {CONFIG: {"add_eos_token": True, "eos_token": "</s>"}},
        '"add_eos_token" is not applied',
    ),
}


@pytest.fixture(scope="module", params=["gemma", "llama2"])
def trained(request):
    return TRAINED[request.param]()


@pytest.mark.parametrize("case", SETTINGS)
def test_the_other_tokenizer_files_mean_what_they_do_in_transformers(case, trained, tmp_path):
    files, warning = SETTINGS[case](trained.get_vocab_size())
    trained.save(str(tmp_path / "tokenizer.json"))
    files[CONFIG]["tokenizer_class"] = "TokenizersBackend"  # the class that keeps the pipeline
    for name, content in files.items():
        (tmp_path / name).write_text(json.dumps(content))
    (tmp_path / "config.json").write_text('{"model_type": "llama"}')
    reference = AutoTokenizer.from_pretrained(tmp_path)

    texts = hard_texts([*NEW, "<s>", "</s>"], 300)
    results, warnings = tokenize(tmp_path, len(reference), texts)
    for text, ours in zip(texts, results, strict=True):
        assert ours["ids"] == reference(text)["input_ids"], ascii(text[:300])
        assert ours["bare_text"] == reference.decode(ours["ids"], skip_special_tokens=True)
    assert warning in warnings if warning else warnings == ""


def test_transformers_departs_from_the_file_of_smollm2():
    """The example in docs/tokenizers.md."""
    name, text = "HuggingFaceTB/SmolLM2-135M-Instruct", "a  1"
    own = Tokenizer.from_file(hf_hub_download(name, "tokenizer.json"))
    assert own.encode(text).tokens == ["a", "ĠĠ", "1"]
    assert AutoTokenizer.from_pretrained(name).tokenize(text) == ["a", "Ġ", "Ġ", "1"]
