"""Gets the models that are named as on the Hugging Face hub."""

import re
from pathlib import Path
from typing import Any

from ._errors import Error, optional_module

HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
HUB_FILES = ["*.json", "*.safetensors", "*.jinja", "*.txt", "tokenizer.model"]
# Further copies of the weights.
UNUSED_HUB_FILES = ["onnx/*", "openvino/*", "original/*", "checkpoint-*", "consolidated*"]


def model_folder(given: Any) -> Any:
    """A text that names no file, but may name a model on the hub, is downloaded."""
    if not isinstance(given, str) or Path(given).exists() or not HUB_NAME.fullmatch(given):
        return given
    if given.lower().endswith(".gguf"):
        return given
    missing = f"{given}: there is no such folder"
    hub = optional_module(
        "huggingface_hub", f"{missing}; if that is the name of a model on the hub"
    )
    try:
        return hub.snapshot_download(
            given, allow_patterns=HUB_FILES, ignore_patterns=UNUSED_HUB_FILES
        )
    except Exception as error:
        raise Error(f"{missing}, and it could not be downloaded from the hub: {error}") from error
