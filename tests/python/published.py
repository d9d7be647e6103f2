"""Published models, downloaded a file at a time: not every mirror of the hub can list files."""

from pathlib import Path

from huggingface_hub import hf_hub_download

TOKENIZER_FILES = {
    "openai-community/gpt2": ["tokenizer.json", "tokenizer_config.json"],
    "HuggingFaceTB/SmolLM2-135M-Instruct": [
        "tokenizer.json",
        "tokenizer_config.json",
        "special_tokens_map.json",
    ],
}
MODEL_FILES = ["config.json", "generation_config.json", "model.safetensors"]
PUBLISHED = list(TOKENIZER_FILES)
LARGE = ["HuggingFaceTB/SmolLM3-3B", "ibm-granite/granite-3.3-2b-instruct"]


def link_files(name: str, files: list[str], folder: Path) -> Path:
    folder.mkdir(exist_ok=True)
    for file in files:
        (folder / file).symlink_to(hf_hub_download(name, file))
    return folder


def download_tokenizer(name: str, folder: Path) -> Path:
    return link_files(name, TOKENIZER_FILES[name], folder)


def download_model(name: str, folder: Path) -> Path:
    return link_files(name, MODEL_FILES + TOKENIZER_FILES[name], folder)


def download_shards(name: str, folder: Path) -> Path:
    files = ["config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json"]
    files += ["model.safetensors.index.json"]
    return link_files(name, files + [f"model-0000{i}-of-00002.safetensors" for i in (1, 2)], folder)
